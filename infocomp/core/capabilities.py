"""What only some models and problems can do. A class has a capability by having its members; `offers` asks."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeGuard, runtime_checkable

import numpy as np

from infocomp.core.arrays import LeftOut
from infocomp.core.covers import Discretisation
from infocomp.core.model import Model, Posterior, Problem
from infocomp.core.origin import Origin
from infocomp.core.paths import Path
from infocomp.core.quantities import Complexity
from infocomp.core.run import Run
from infocomp.laws.base import Law


def offers[C](owner: Any, capability: Callable[..., C]) -> TypeGuard[C]:
    """Whether a model or a problem has a capability. A union needs it of all its members too."""
    return isinstance(owner, capability) and all(offers(part, capability) for part in owner.parts)  # type: ignore[arg-type]


def alone[T: (Model, Problem, Posterior)](owner: T) -> T:
    """A union of one member is that member."""
    return alone(owner.parts[0]) if len(owner.parts) == 1 else owner


@runtime_checkable
class Rebuildable(Protocol):
    """A model that can be made again from its settings, if they are `plain`."""

    plain: bool

    @classmethod
    def rebuilt(cls, origin: Origin) -> Model: ...


@runtime_checkable
class Listed(Protocol):
    """A model whose members can be listed."""

    log_prior: np.ndarray

    def laws(self, count: int) -> Law:
        """The first `count` members as a batch."""

    def log_tail(self, count: int) -> float:
        """ln of a bound on the prior mass beyond them."""


@runtime_checkable
class Covered(Protocol):
    """A model with upper discretisations of its own."""

    def covers(self, n: int) -> list[Discretisation]:
        """From coarse to fine; none if these settings have none."""


@runtime_checkable
class Regression(Protocol):
    """A model with covariates."""

    def with_covariates(self, X: Any) -> Model:
        """The same class and prior, on other rows."""


@runtime_checkable
class Sized(Protocol):
    """A model whose prior depends on the size of its sample."""

    def for_expected_sample(self, n: int) -> Model:
        """With the prior for n observations, and taking the values that stand for them as exact."""


@runtime_checkable
class Nonparametric(Protocol):
    """A class of densities with pieces of any width, inside `support`."""

    support: np.ndarray

    def kl_error(self, posterior: Posterior) -> tuple[float, str]:
        """How far the KL of one of its posteriors may be too low, and the assumption behind that."""


@runtime_checkable
class Markov(Protocol):
    """A class of sequences whose symbols depend on at most `depth` before them."""

    depth: int
    initial: str


@runtime_checkable
class Sampled(Protocol):
    """A model that holds its data, and whose posterior must be sampled."""

    def observing(self, covariates: Any, response: np.ndarray) -> Model:
        """A copy on other data."""

    def swapper(self, covariates: Any, response: np.ndarray) -> Callable[[Any, np.ndarray], Problem]:
        """One compilation that serves any data like these, up to their size."""


@runtime_checkable
class Sampling(Protocol):
    """The problem of such a model."""

    def variable_names(self) -> list[str]: ...

    def warm_start(self, lam: float, run: Run, start: Posterior | None) -> Posterior:
        """Gibbs draws alone, as cheaply as possible. `start` is a nearby posterior."""

    def log_normaliser(self, lam: float, run: Run) -> Complexity:
        """ln Z and its doubts, up to a constant of the prior alone, even if that is improper."""

    def variational(self, lam: float, run: Run, family: str) -> Posterior:
        """Minimise loss + λ·KL over Gaussians."""


@runtime_checkable
class DrawsAlone(Protocol):
    """An exact problem that saves time if only its draws are wanted."""

    def draws_alone(self, lam: float, run: Run) -> Posterior:
        """Its complexity is unknown, and its predictive is the mean of the draws."""


@runtime_checkable
class TwoPartCode(Protocol):
    """A problem that MDL applies to."""

    def mdl(self, lam: float, run: Run) -> Posterior:
        """Minimise loss + λ·KL over single members."""


@runtime_checkable
class SharedPath(Protocol):
    """A problem that does better than to solve each λ on its own."""

    def path(self, lams: np.ndarray, run: Run) -> Path: ...


@runtime_checkable
class ExactLeaveOneOut(Protocol):
    """A problem with a formula for leaving one observation out."""

    def leave_one_out(self, lam: float, estimator: str) -> LeftOut | None:
        """None if these settings have none."""


@runtime_checkable
class Sequential(Protocol):
    """A problem with a formula for SafeBayes."""

    def sequential(self, lam: float, loss: str, order: np.ndarray) -> Sequence[np.ndarray] | None:
        """The loss of each observation given those before it, and ln Z of those. `order` has their rows."""


@runtime_checkable
class Smooth(Protocol):
    """A problem whose loss has gradients."""

    def information_matrices(self, run: Run) -> tuple[np.ndarray, np.ndarray]:
        """At the minimiser of the loss: its Hessian, and each observation's gradient (rows)."""


@runtime_checkable
class BoundedLikelihood(Protocol):
    """A problem that knows how well its best member could do."""

    def max_log_lik(self) -> float: ...
