"""Rewrite a vector over observations so that only some of its rows are computed."""

from functools import cache
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedSubtensor


def at_rows(vector: Any, rows: Any) -> Any:
    """`vector[rows]` for ascending rows, with the index moved towards the data as far as that is exact."""
    node = vector.owner
    if node and isinstance(node.op, Join):
        parts, start = [], 0
        for part in node.inputs:
            stop = start + (part.type.shape[0] or part.shape[0])
            parts.append(at_rows(part, rows[(rows >= start) & (rows < stop)] - start))
            start = stop
        return pt.concatenate(parts)

    @cache
    def picked(variable: Any) -> Any:
        if not variable.owner or variable.type.shape[0] == 1:
            return variable[rows]
        op, inputs = variable.owner.op, variable.owner.inputs
        if isinstance(op, Elemwise) and len(variable.owner.outputs) == 1:
            return op(*(v if v.type.shape[0] == 1 else picked(v) for v in inputs))
        keeps_rows = isinstance(op, DimShuffle) and op.new_order[0] == 0
        if keeps_rows or isinstance(op, Dot) or (isinstance(op, CAReduce) and op.axis and 0 not in op.axis):
            return op(picked(inputs[0]), *inputs[1:])
        if isinstance(op, AdvancedSubtensor) and op.idx_list == (0,) and inputs[1].dtype != "bool":
            return op(inputs[0], picked(inputs[1]))
        return variable[rows]

    return picked(vector)
