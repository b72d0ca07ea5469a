"""A posterior over densities: the pieces of its mean, and those of each draw."""

from dataclasses import astuple, dataclass, replace
from typing import Annotated, Any, Self

import numpy as np

from infocomp.core.arrays import Detail, Draws
from infocomp.core.model import Posterior, Problem
from infocomp.core.quantities import Complexity
from infocomp.core.run import Run
from infocomp.laws.boxes import Boxes, Coordinate, Pieces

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


@dataclass(eq=False, kw_only=True)
class DensityPosterior(Posterior[Any, Any]):
    mean_pieces: PieceTable
    drawn_pieces: PieceTable
    partition: Partition | None = None
    requires = ("statistics",)
    exact_predictive = True

    @classmethod
    def of(
        cls,
        problem: Problem,
        complexity: Complexity,
        mean: list[Pieces],
        drawn: list[Pieces],
        sizes: dict[str, np.ndarray],
        log_lik: np.ndarray,
        run: Run,
    ) -> Self:
        """Pieces too light to keep have been left out of `mean`, so it is normalised again."""
        average = Pieces.joined(mean)
        average, each = replace(average, mass=average.mass / average.mass.sum()), Pieces.joined(drawn)
        draws, tables = Draws(sizes, run.chains), (PieceTable.of(average), PieceTable.of(each, run.size))
        found = cls(problem, complexity, draws, log_lik, mean_pieces=tables[0], drawn_pieces=tables[1])
        found.statistics = {"draw_index": np.arange(run.size)}
        return found

    def members(self) -> Boxes:
        return Boxes(self.drawn_pieces.pieces(), self.drawn_pieces.draws)[self.statistics["draw_index"]]

    def predictive(self) -> Boxes:
        return Boxes(self.mean_pieces.pieces())

    def pointwise(self, rows: Any = slice(None)) -> np.ndarray:
        return self.problem.log_lik(self.members(), rows)

    def predictive_terms(self, rows: np.ndarray) -> np.ndarray:
        return self.predictive().log_density(self.problem.x[rows])

    def keeps_pointwise(self) -> bool:
        return self.estimator == "gibbs" and 0 < self.size * len(self.problem.x) <= KEPT_POINTWISE
