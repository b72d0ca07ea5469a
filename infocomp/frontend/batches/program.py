"""A graph as a list of NumPy calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort
from pytensor.scalar import ScalarOp
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import Shape, Shape_i

from infocomp.frontend.batches.elementwise import elementwise
from infocomp.frontend.batches.loops import Loop
from infocomp.frontend.batches.rules import RULES, Function
from infocomp.frontend.operations import is_black_box


class Unbatchable(Exception):
    """The graph has an operation that has no rule for batches."""


@dataclass
class Step:
    """One call. It reads and writes places in a list of values."""

    function: Function
    inputs: list[int]
    outputs: list[int]
    # The places that no later step reads.
    spent: list[int] = field(default_factory=list)


def _performed(node: Any) -> Function:
    """PyTensor's own Python code, for a node that has no batch."""

    def perform(*values: Any) -> Any:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        node.op.perform(node, [value if value is None else np.asarray(value) for value in values], storage)
        return storage[0][0] if len(storage) == 1 else [cell[0] for cell in storage]

    return perform


def _lift(value: Any) -> np.ndarray:
    return np.asarray(value)[..., None]


class Program:
    """A function of `inputs`, of which those that are `batched` have a last axis for the batch, as all outputs do.

    If there are `fixed` inputs, whatever follows from them alone is computed once, by `given`.
    """

    def __init__(
        self, inputs: Sequence[Any], batched: Sequence[bool], outputs: Sequence[Any], fixed: Sequence[Any] = ()
    ) -> None:
        self._places = {variable: place for place, variable in enumerate([*inputs, *fixed])}
        self._values: list[Any] = [None] * len(self._places)
        self._arity = len(inputs)
        self._batched = {place for place, has_batch in enumerate(batched) if has_batch}
        self._varying = set(range(len(inputs)))
        self._lifted: dict[int, int] = {}
        self._setup: list[Step] = []
        self._steps: list[Step] = []
        for node in toposort(outputs, blockers=list(self._places)):
            self._add(node)
        self._outputs = [self._with_batch(self._place(output)) for output in outputs]
        last_reader = {place: step for step in self._steps for place in step.inputs}
        for place in (self._varying & last_reader.keys()) - set(self._outputs):
            last_reader[place].spent.append(place)

    def _new_place(self, value: Any = None) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _place(self, variable: Any) -> int:
        if variable not in self._places:
            if not isinstance(variable, Constant):
                raise Unbatchable(variable)
            self._places[variable] = self._new_place(variable.data)
        return self._places[variable]

    def _step(self, function: Function, inputs: list[int], count: int, batched: bool) -> list[int]:
        step = Step(function, inputs, [self._new_place() for _ in range(count)])
        if self._varying.isdisjoint(inputs):
            self._setup.append(step)
        else:
            self._steps.append(step)
            self._varying.update(step.outputs)
        self._batched.update(step.outputs if batched else ())
        return step.outputs

    def _with_batch(self, place: int) -> int:
        if place in self._batched:
            return place
        if place not in self._lifted:
            (self._lifted[place],) = self._step(_lift, [place], 1, True)
        return self._lifted[place]

    def _add(self, node: Any) -> None:
        op, places = node.op, [self._place(variable) for variable in node.inputs]
        batched = [place in self._batched for place in places]
        if is_black_box(op):
            raise Unbatchable(op)
        if isinstance(op, OpFromGraph):
            self._inline(node, places)
            return
        function: Function | None
        operands: int | None = 0
        if isinstance(op, Scan):
            function = Loop(op, batched, Program) if not op.info.as_while and not batched[0] else None
        elif isinstance(op, Elemwise | ScalarOp):
            function, operands = elementwise(node), None if any(batched) else 0
        elif any(batched):
            operands, make = next((RULES[kind] for kind in type(op).__mro__ if kind in RULES), (0, None))
            function = make(node) if make and not any(batched[operands or len(batched) :]) else None
        else:
            function = _performed(node)
        if function is None:
            raise Unbatchable(op)
        places[:operands] = map(self._with_batch, places[:operands])
        has_batch = isinstance(op, Scan) or (any(batched) and not isinstance(op, Shape | Shape_i))
        results = self._step(function, places, len(node.outputs), has_batch)
        self._places.update(zip(node.outputs, results, strict=True))

    def _inline(self, node: Any, places: list[int]) -> None:
        """Inner graphs may share their variables, so each gets a table of places of its own."""
        outer, self._places = self._places, dict(zip(node.op.inner_inputs, places, strict=True))
        for inner in toposort(node.op.inner_outputs):
            self._add(inner)
        outer.update(zip(node.outputs, map(self._place, node.op.inner_outputs), strict=True))
        self._places = outer

    @property
    def calls(self) -> int:
        """How many NumPy calls the last run made."""
        return sum(step.function.calls if isinstance(step.function, Loop) else 1 for step in self._steps)

    def given(self, *fixed: Any) -> Callable[..., list[np.ndarray]]:
        """The function of the other inputs. It can report each step's results to `watch`."""
        prepared = self._values.copy()
        prepared[self._arity : self._arity + len(fixed)] = fixed
        _run(self._setup, prepared, None)

        def function(*inputs: Any, watch: Callable[[Any], Any] | None = None) -> list[np.ndarray]:
            values = prepared.copy()
            values[: self._arity] = inputs
            _run(self._steps, values, watch)
            return [values[place] for place in self._outputs]

        return function


def _run(steps: list[Step], values: list[Any], watch: Callable[[Any], Any] | None) -> None:
    read = values.__getitem__
    for step in steps:
        result = step.function(*map(read, step.inputs))
        if len(step.outputs) == 1:
            values[step.outputs[0]] = result
        else:
            for place, value in zip(step.outputs, result, strict=True):
                values[place] = value
        for place in step.outputs if watch else ():
            watch(values[place])  # type: ignore[misc]
        for place in step.spent:
            values[place] = None
