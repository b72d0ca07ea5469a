"""Tell whether two PyMC models are one model, perhaps on other rows, without compiling either."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.compile.ops import FromFunctionOp, ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from scipy import sparse

from infocomp.core.origin import Settings, other_model
from infocomp.frontend.graph import Graph
from infocomp.frontend.terms import OWN_MODULES, value_of
from infocomp.numerics.fingerprint import checksum

# These change only a type or a shape, or check a value, and so come and go with the shape and dtype of the data.
PLUMBING = (DimShuffle, SpecifyShape, ViewOp, Alloc, CheckAndRaise, scalar.Cast)


def _bare(variable: Any) -> Any:
    while variable.owner and isinstance(getattr(variable.owner.op, "scalar_op", variable.owner.op), PLUMBING):
        variable = variable.owner.inputs[0]
    return variable


def _numbers(variable: Any) -> np.ndarray:
    value = value_of(variable)
    return np.asarray(value.data if sparse.issparse(value) else value)


def _is_uniform(values: np.ndarray) -> bool:
    return bool(values.size and (values == values.flat[0]).all())


@dataclass(frozen=True)
class Structure:
    """A model's log density as a checksum of its operations, and the arrays and numbers that they act on."""

    # Empty if an operation is a black box, whose name does not say what it computes.
    operations: str
    leaves: list[Any]
    # Which of the leaves have an entry for each row, or are the number of rows. These may change.
    by_row: np.ndarray
    checksums: np.ndarray

    @classmethod
    def of(cls, graph: Graph) -> "Structure":
        terms, model = graph.terms, graph.terms.model
        words = [f"{term.name} {term in terms.tempered}" for term in graph.logp]
        waiting, leaves, opaque = list(graph.logp.values())[::-1], [], False
        seen: dict[Any, int] = {}
        while waiting:
            variable = _bare(waiting.pop())
            op = getattr(variable.owner, "op", None)
            if variable in seen:
                words.append(str(seen[variable]))
            elif isinstance(variable, Constant | SharedVariable) and hasattr(variable.type, "dtype"):
                words.append("data")
                leaves.append(variable)
            elif op is None or isinstance(op, Shape | Shape_i):
                words.append(str(variable.name if op is None else "shape"))
            else:
                opaque |= isinstance(op, FromFunctionOp) or not type(op).__module__.startswith(OWN_MODULES)
                words.append(f"{op} {variable.index}")
                waiting += [*variable.owner.inputs, *getattr(op, "inner_outputs", ())][::-1]
            seen.setdefault(variable, len(seen))
        observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
        lengths = {shape[0] for shape in [*(slot.shape for slot in graph.points), *graph.shapes(observed)] if shape}
        responses, tempered = set(ancestors(observed)), set(ancestors([graph.logp[term] for term in terms.tempered]))

        def follows_rows(leaf: Any, values: np.ndarray) -> bool:
            if not values.ndim or (values.size == 1 and values.dtype.kind in "iu"):
                return values.dtype.kind in "iu" and values.item() in lengths - {1}
            # A constant such as np.full(n, 2.0) is one number, however many rows repeat it.
            repeated = isinstance(leaf, Constant) and _is_uniform(values)
            return not repeated and not lengths.isdisjoint(value_of(leaf).shape)

        numbers = [_numbers(leaf) for leaf in leaves]
        by_row = [
            v in responses or (v in tempered and follows_rows(v, x)) for v, x in zip(leaves, numbers, strict=True)
        ]
        sums = [checksum(x.ravel()[:1] if _is_uniform(x) else x) % 2**63 for x in numbers]
        operations = "" if opaque else f"{zlib.crc32(repr(words).encode()):08x}"
        return cls(operations, leaves, np.array(by_row), np.array(sums, dtype=np.int64))

    def settings(self) -> Settings:
        return {"operations": self.operations, "by_row": self.by_row, "checksums": self.checksums}

    def new_rows(self, stored: Settings) -> bool | None:
        """Whether this is the stored structure on other rows; None if it is written differently, or cannot be read.

        The same operations on any other number are another model, which is refused.
        """
        if not self.operations or stored.get("operations") != self.operations:
            return None
        changed = self.checksums != stored["checksums"]
        for i in np.flatnonzero(changed & ~np.asarray(stored["by_row"], dtype=bool)):
            if isinstance(leaf := self.leaves[i], SharedVariable):
                raise other_model(
                    f"its pm.Data {leaf.name!r} has changed, and is no covariate with one entry per row. Restore it. "
                    "To predict at another value, pass that as data=."
                )
            raise other_model("a constant of its likelihood or its prior differs.")
        return bool(changed.any())
