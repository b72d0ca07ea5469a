"""The Gibbs posterior along λ, with whatever gives it between the values that were asked for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from infocomp.core import two_stage
from infocomp.core.arrays import Draws, Listing
from infocomp.core.doubts import Doubt, Kind
from infocomp.core.model import Binding, Posterior
from infocomp.core.quantities import Complexity
from infocomp.core.run import Run
from infocomp.numerics.logspace import resample
from infocomp.numerics.multistate import Ladder

# A rung's doubts hold at each λ where it has this much influence.
INVOLVED = 0.05
LEAST_ESS = 50


@dataclass(frozen=True)
class Rungs:
    """A ladder with each rung's doubts. Unless `normalised`, its ln Z is known only up to a constant."""

    ladder: Ladder
    doubts: list[tuple[Doubt, ...]]
    normalised: bool
    sampler: str

    def complexity(self, lam: float) -> tuple[Complexity, float]:
        """The numbers at λ, and the effective number of draws behind them."""
        ladder = self.ladder
        if not ladder.beta.min() * (1 - 1e-9) <= 1 / lam <= ladder.beta.max() * (1 + 1e-9):
            return Complexity.interrupted(lam), 0.0
        (mean, error), log_z, size = ladder.estimate(1 / lam)
        involved = np.flatnonzero(ladder.influence(1 / lam) > INVOLVED)
        doubts = list(dict.fromkeys(doubt for k in involved for doubt in self.doubts[k]))
        if size < LEAST_ESS:
            message = f"Only {size:.0f} effective draws lie near λ = {lam:.3g}. Raise draws."
            doubts.append(Doubt(Kind.TOO_FEW_DRAWS, message))
        return Complexity.sampled(lam, (-mean, error), log_z if self.normalised else (np.nan, np.nan), doubts), size


@dataclass(frozen=True)
class Path:
    """The numbers at each λ. A sampled path also has rungs and their draws, and a list has its members' totals."""

    rows: list[Complexity]
    method: str = "closed form"
    notes: Mapping[str, Any] = field(default_factory=dict)
    rungs: Rungs | None = None
    # One chain per rung. `kept` says which of each rung's draws these are, if the path was thinned.
    draws: Draws | None = None
    unconstrained: np.ndarray | None = None
    kept: Any = field(default_factory=lambda: slice(None))
    listing: Listing | None = None
    totals: np.ndarray | None = None

    @classmethod
    def along(cls, lams: np.ndarray, solve: Callable[[float], Complexity], run: Run) -> "Path":
        """Solve at each λ, until Ctrl-C."""
        rows = run.along(lams, solve, "λ path")
        return cls(rows + [Complexity.interrupted(lam) for lam in lams[len(rows) :]])

    def from_list(self, lam: float, run: Run) -> Posterior:
        """The posterior at λ, from the members' totals."""
        assert self.listing is not None and self.totals is not None  # noqa: PT018
        log_weights, complexity = two_stage.average(lam, self.listing.log_prior, self.totals)
        return Posterior.listed(None, complexity, replace(self.listing, log_weights=log_weights), self.totals, run)

    def from_rungs(self, lam: float, binding: Binding | None, run: Run) -> tuple[Posterior, float]:
        """One rung's worth of the pooled draws at λ, and the effective number behind them.

        The rungs are interleaved and their order in time is kept, so ArviZ's diagnostics see repeats and
        autocorrelation as they are.
        """
        assert self.rungs is not None and self.draws is not None and self.unconstrained is not None  # noqa: PT018
        ladder, (complexity, size) = self.rungs.ladder, self.rungs.complexity(lam)
        if not size:
            raise ValueError(f"The path was interrupted before it reached λ = {lam:g}.")
        weights, log_lik = ladder.log_weights(1 / lam)[:, self.kept], ladder.log_lik[:, self.kept]
        count = weights.shape[1]
        draw, rung = np.divmod(resample(weights.T.ravel(), count, run.rng), len(weights))
        rows = rung * count + draw
        draws = self.draws.picked(rows, 1 if count % ladder.chains else ladder.chains)
        kind = Posterior if binding is None else binding.model.posterior_type
        found = kind(binding, complexity, draws, log_lik[rung, draw], unconstrained=self.unconstrained[rows])
        found.method, found.notes = self.method, {**self.notes, "sampler": self.rungs.sampler}
        return found, size * count / ladder.log_lik.shape[1]
