"""A posterior over densities: the pieces of its mean, and those of each draw."""

from dataclasses import astuple, dataclass, replace
from typing import Annotated, Any, Self

import numpy as np

from infocomp import checks
from infocomp.core.arrays import Detail, Draws
from infocomp.core.model import Posterior
from infocomp.core.quantities import Complexity
from infocomp.core.run import Run
from infocomp.laws.base import Law
from infocomp.laws.boxes import Boxes, Coordinate, Pieces
from infocomp.laws.columns import Column, InColumns, restored, saved
from infocomp.laws.copula import Copula
from infocomp.laws.heaped import Heaped
from infocomp.numerics.ramps import Ramp

# Pointwise values are kept up to this many; they would otherwise cost more than the fit.
KEPT_POINTWISE = 2_000_000


@dataclass(frozen=True)
class PieceTable(Detail):
    """The fields of `Pieces`, which make up `draws` densities."""

    coordinates: Annotated[np.ndarray, "coordinate:", "axis:", "field:"]
    coordinate: Annotated[np.ndarray, "piece:"]
    left: Annotated[np.ndarray, "piece:", "axis:"]
    right: Annotated[np.ndarray, "piece:", "axis:"]
    theta: Annotated[np.ndarray, "piece:", "axis:", "degree:"]
    mass: Annotated[np.ndarray, "piece:"]
    owner: Annotated[np.ndarray, "piece:"]
    draws: int = 1

    @classmethod
    def of(cls, pieces: Pieces, draws: int = 1) -> Self:
        table = np.array([[astuple(axis) for axis in axes] for axes in pieces.coordinates])
        return cls(table, pieces.coordinate, pieces.left, pieces.right, pieces.theta, pieces.mass, pieces.owner, draws)

    def pieces(self) -> Pieces:
        axes = [tuple(Coordinate(int(kind), *rest) for kind, *rest in row) for row in self.coordinates]
        return Pieces(axes, self.coordinate, self.left, self.right, self.theta, self.mass, self.owner)


@dataclass(frozen=True)
class Partition(Detail):
    """The cuts of an MDL fit on the line."""

    edges: Annotated[np.ndarray, "edge:"]


@dataclass(frozen=True)
class Stems(Detail):
    """The fields of `Heaped`: its warp, its atoms' cells, and the masses of the mean and of each draw."""

    knot: Annotated[np.ndarray, "knot:"]
    moved: Annotated[np.ndarray, "knot:"]
    left: Annotated[np.ndarray, "atom:"]
    right: Annotated[np.ndarray, "atom:"]
    mean: Annotated[np.ndarray, "mass:"]
    drawn: Annotated[np.ndarray, "owner:", "mass:"]


@dataclass(frozen=True)
class MarginTable(PieceTable):
    """One density on the line for each column."""


@dataclass(frozen=True)
class ColumnTable(Detail):
    """Each `Column`, as JSON."""

    described: Annotated[np.ndarray, "column:"]


@dataclass(eq=False, kw_only=True)
class DensityPosterior(Posterior[Any, Any]):
    mean_pieces: PieceTable
    drawn_pieces: PieceTable
    partition: Partition | None = None
    stems: Stems | None = None
    margins: MarginTable | None = None
    column_table: ColumnTable | None = None
    requires = ("statistics",)
    exact_predictive = True

    @classmethod
    def of(
        cls,
        problem: Any,
        complexity: Complexity,
        mean: list[Pieces],
        drawn: list[Pieces],
        sizes: dict[str, np.ndarray],
        log_lik: np.ndarray,
        run: Run,
    ) -> Self:
        """`mean` lacks its lightest pieces, so it is normalised again. If it has none, the draws' mean stands in."""
        each = Pieces.joined(drawn)
        average = Pieces.joined(mean) if mean else replace(each, owner=0 * each.owner)
        average = replace(average, mass=average.mass / average.mass.sum())
        draws, tables = Draws(sizes, run.chains), (PieceTable.of(average), PieceTable.of(each, run.size))
        found = cls(problem, complexity, draws, log_lik, mean_pieces=tables[0], drawn_pieces=tables[1])
        found.statistics = {"draw_index": np.arange(run.size)}
        if any(column != Column() for column in problem.columns):
            found.column_table = ColumnTable(saved(problem.columns))
        return found

    def _of_numbers(self, drawn: bool) -> Law:
        """The draws' densities, or their mean, for the problem's own `x`."""
        table = self.drawn_pieces if drawn else self.mean_pieces
        law: Law = Boxes(table.pieces(), table.draws if drawn else None)
        if stems := self.stems:
            masses = stems.drawn if drawn else stems.mean
            law = Heaped(law, Ramp(stems.knot, stems.moved), stems.left, stems.right, masses)
        if self.margins:
            margins = Boxes(self.margins.pieces(), self.margins.draws)
            law = Copula(law, [margins[axis] for axis in range(self.margins.draws)])
        return law[self.statistics["draw_index"]] if drawn else law

    def _of_values(self, law: Law) -> Law:
        return InColumns(law, restored(self.column_table.described)) if self.column_table else law

    def members(self) -> Law:
        return self._of_values(self._of_numbers(drawn=True))

    def predictive(self) -> Law:
        return self._of_values(self._of_numbers(drawn=False))

    def held_out(self, data: Any, shared: bool = False) -> np.ndarray:
        law = self.predictive()
        rows = checks.test_sample(law.read(data, "test_data"))
        return law.log_density(rows if law.event_shape or not self.column_table else data).reshape(len(rows))

    def pointwise(self, rows: Any = slice(None)) -> np.ndarray:
        return self.problem.log_lik(self._of_numbers(drawn=True), rows)

    def predictive_terms(self, rows: np.ndarray) -> np.ndarray:
        return self._of_numbers(drawn=False).log_density(self.problem.x[rows])

    def keeps_pointwise(self) -> bool:
        return self.estimator == "gibbs" and 0 < self.size * len(self.problem.x) <= KEPT_POINTWISE
