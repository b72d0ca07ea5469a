"""What the exact classes share."""

import copy
from typing import Any, Self

from infocomp.core.model import Model, Posterior, Problem
from infocomp.core.origin import Origin, Settings
from infocomp.core.run import Run

# A fit keeps exact leave-one-out scores for up to this many observations.
KEPT_SCORES = 10_000


class PlainModel(Model):
    """A class whose settings are the `arguments` of its constructor."""

    plain = True
    arguments: dict[str, Any]

    def settings(self) -> Settings:
        return self.arguments

    @classmethod
    def rebuilt(cls, origin: Origin) -> Model:
        return cls(**origin.settings)


class SizedModel(PlainModel):
    """One whose prior is set for a sample size, which is the number of rows unless `sample_size` says otherwise."""

    sample_size: int | None = None

    def for_expected_sample(self, n: int) -> Self:
        sized = copy.copy(self)
        sized.sample_size = n
        return sized


class ExactProblem(Problem):
    """A problem in which one routine, `solved`, serves both Gibbs and MDL."""

    def solved(self, lam: float, estimator: str, run: Run) -> Posterior:
        raise NotImplementedError

    def gibbs(self, lam: float, run: Run) -> Posterior:
        return self.solved(lam, "gibbs", run)

    def mdl(self, lam: float, run: Run) -> Posterior:
        posterior = self.solved(lam, "mdl", run)
        posterior.estimator = "mdl"
        return posterior
