"""Tell whether two PyMC models are one model, perhaps on other rows, without compiling either."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

import numpy as np
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor import scalar
from pytensor.compile.ops import ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from scipy import sparse

from infocomp.core.origin import Settings, other_model
from infocomp.frontend.graph import Graph
from infocomp.frontend.operations import CUSTOM, is_black_box, names_of
from infocomp.frontend.terms import value_of
from infocomp.numerics.fingerprint import checksum

# These change only a type or a shape, or check a value, and so come and go with the shape and dtype of the data.
PLUMBING = (SpecifyShape, ViewOp, Alloc, CheckAndRaise)
# The word for an operation whose name does not say what it computes.
BLACK_BOX = "?"


def _is_plumbing(variable: Any) -> bool:
    op, source = variable.owner.op, variable.owner.inputs[:1]
    if isinstance(op, DimShuffle):
        # New leading axes only broadcast. A transpose, or a new axis further in, pairs other entries.
        kept = list(dropwhile(lambda axis: axis == "x", op.new_order))
        return "x" not in kept and kept == sorted(kept)
    if isinstance(getattr(op, "scalar_op", None), scalar.Cast):
        rounds = source[0].dtype.startswith("float") and not variable.dtype.startswith("float")
        return not rounds or bare(source[0]).owner is None
    return isinstance(op, PLUMBING)


def bare(variable: Any) -> Any:
    """What a variable is, apart from its type and broadcasting."""
    while variable.owner and _is_plumbing(variable):
        variable = variable.owner.inputs[0]
    return variable


def _numbers(variable: Any) -> np.ndarray:
    value = value_of(variable)
    return np.asarray(value.data if sparse.issparse(value) else value)


def _is_uniform(values: np.ndarray) -> bool:
    return bool(values.size and (values == values.flat[0]).all())


def _checksum(values: np.ndarray) -> int:
    """Of an array as it broadcasts."""
    if _is_uniform(values):
        return checksum(values.ravel()[:1]) % 2**63
    shape = np.array(list(dropwhile(lambda length: length == 1, values.shape)))
    return (checksum(values) + checksum(shape, values.size)) % 2**63


def _follows_rows(leaf: Any, lengths: set[int]) -> bool:
    values = _numbers(leaf)
    if values.size == 1 and values.dtype.kind in "iu" and values.item() in lengths - {1}:
        return True
    # A constant such as np.full(n, 2.0) is one number, however many rows repeat it.
    repeated = isinstance(leaf, Constant) and _is_uniform(values)
    return not repeated and not lengths.isdisjoint(np.shape(value_of(leaf)))


def _arguments(node: Any) -> list[Any]:
    """What is computed from. A random variable's size and number of steps follow the data, and are left out."""
    if not (isinstance(node.op, RandomVariable) or getattr(node.op, "extended_signature", None)):
        return [*node.inputs, *getattr(node.op, "inner_outputs", ())]
    series = type(node.op).__module__.endswith("timeseries")
    return [v for v in node.op.dist_params(node) if not (series and not v.ndim and v.dtype.startswith("int"))]


def _word(variable: Any) -> str:
    op = variable.owner.op
    if is_black_box(op) or names_of(op) & CUSTOM:
        return BLACK_BOX
    # An operation's name leaves out options such as an autoregression's constant term.
    options = sorted(
        (k, v) for k, v in vars(op).items() if isinstance(v, int) and isinstance(op, SymbolicRandomVariable)
    )
    return f"{op} {variable.index} {options}"


def _spelled(root: Any, named: set[Any], seen: dict[Any, int]) -> Iterator[Any]:
    """A graph in prefix order: a word for each operation, repeat or `named` variable, and each leaf of data itself."""
    waiting = [root]
    while waiting:
        variable = bare(waiting.pop())
        op = getattr(variable.owner, "op", None)
        if variable in seen:
            yield str(seen[variable])
        elif isinstance(variable, Constant | SharedVariable) and hasattr(variable.type, "dtype"):
            yield variable
        elif op is None or (variable in named and variable is not root):
            yield str(variable.name)
        elif isinstance(op, Shape | Shape_i):
            yield "shape"
        else:
            yield _word(variable)
            waiting += _arguments(variable.owner)[::-1]
        if variable not in named:
            seen.setdefault(variable, len(seen))


@dataclass(frozen=True)
class Structure:
    """A model as a checksum of its operations, and the arrays and numbers that they act on."""

    # Empty if an operation is a black box.
    operations: str
    leaves: list[Any]
    # Which of the leaves have an entry for each row, or are the number of rows. These may change.
    by_row: np.ndarray
    checksums: np.ndarray
    # Of the leaves that are pm.Data, and no responses; empty for the others.
    names: list[str]
    rows: int

    @classmethod
    def of(cls, graph: Graph) -> "Structure":
        """The prior is read from its log density, which shows its transforms. The likelihood is read as it was written,
        because PyMC simplifies a log density according to the data's values."""
        model, tempered = graph.terms.model, graph.terms.tempered
        observed = [model.rvs_to_values[rv] for rv in tempered if rv in model.observed_RVs]
        prior = {term.name: density for term, density in graph.logp.items() if term not in tempered}
        named, words = set(model.basic_RVs), [*prior, "tempered", *(term.name for term in tempered)]
        seen: dict[Any, int] = {}
        for root in [*prior.values(), *tempered, *observed]:
            words += _spelled(root, named, seen)
        leaves = [word for word in words if not isinstance(word, str)]
        words = [word if isinstance(word, str) else "data" for word in words]
        lengths = {shape[0] for shape in [*(slot.shape for slot in graph.points), *graph.shapes(observed)] if shape}
        responses, likelihood = set(ancestors(observed)), set(ancestors(tempered, blockers=model.free_RVs))
        by_row = [v in responses or (v in likelihood and _follows_rows(v, lengths)) for v in leaves]
        sums = np.array([_checksum(_numbers(leaf)) for leaf in leaves], dtype=np.int64)
        names = [str(v.name) if isinstance(v, SharedVariable) and v.name and v not in responses else "" for v in leaves]
        operations = "" if BLACK_BOX in words else f"{zlib.crc32(repr(words).encode()):08x}"
        return cls(operations, leaves, np.array(by_row), sums, names, max(lengths, default=1))

    def settings(self) -> Settings:
        return {name: getattr(self, name) for name in ("operations", "by_row", "checksums", "names", "rows")}

    def new_rows(self, stored: Settings) -> bool | None:
        """Whether this is the stored structure on other rows; None if it is written differently, or cannot be read.

        The same operations on any other number are another model, which is refused.
        """
        if not self.operations or stored.get("operations") != self.operations:
            return None
        changed = self.checksums != stored["checksums"]
        free = np.array(stored["by_row"], dtype=bool)
        if self.rows == stored["rows"] > 1:
            # A single number that changes while the number of rows does not was only equal to it by chance.
            free &= [_numbers(leaf).size > 1 for leaf in self.leaves]
        for i in np.flatnonzero(changed):
            if self.names[i] and stored["names"][i] not in ("", self.names[i]):
                raise other_model(
                    f"it has the pm.Data {self.names[i]!r} in place of {stored['names'][i]!r}. "
                    "New rows of a covariate must keep its name."
                )
        for i in np.flatnonzero(changed & ~free):
            if isinstance(leaf := self.leaves[i], SharedVariable):
                raise other_model(
                    f"its pm.Data {leaf.name!r} has changed, and is no covariate with one entry per row. Restore it. "
                    "To predict at another value, pass that as data=."
                )
            raise other_model("a constant of its likelihood or its prior differs.")
        return bool(changed.any())
