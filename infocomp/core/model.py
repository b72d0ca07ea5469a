"""The three things that every class has.

A `Model` is a class Γ with its prior. Given data it makes a `Problem`, which solves for a `Posterior` at any λ. What
only some classes can do is in `capabilities`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.core.arrays import Draws, GaussianFit, LeftOut, Listing
from infocomp.core.origin import Data, DataRecord, Origin, Settings, require_same
from infocomp.core.quantities import Complexity
from infocomp.core.run import Run
from infocomp.core.weights import Observations
from infocomp.laws.base import Law
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import choose, log_mean_exp

# How many pointwise values are held at a time, and how many a fit keeps.
BLOCK, POINTWISE_LIMIT = 1 << 23, 20_000_000
# Draws of the prior in each of four chains, where its density is estimated from them.
PRIOR_DRAWS = 10_000


@dataclass
class Binding:
    """A model that is known to be a fit's, and the way to its problem, which needs the fit's data."""

    model: "Model"
    recall: Callable[[], "Problem"]

    @cached_property
    def problem(self) -> "Problem":
        return self.recall()


@dataclass(eq=False)
class Posterior[M: Model, P: Problem]:
    """What an estimator finds. A class that knows more than its draws show has a subclass with better answers."""

    # Read from a fit without its model, it has no source and answers no questions.
    source: P | Binding | None
    complexity: Complexity
    draws: Draws
    # Each draw's weighted log-likelihood, and its log density against the prior if that is not the Gibbs formula.
    log_lik: np.ndarray
    log_w: np.ndarray | None = None
    _: KW_ONLY
    estimator: str = "gibbs"
    method: str = "closed form"
    # Only some members were searched; and why no guarantee covers the estimator, if none does.
    restricted: bool = False
    guarantee: str = ""
    notes: Mapping[str, Any] = field(default_factory=dict)
    statistics: Mapping[str, np.ndarray] = field(default_factory=dict)
    listing: Listing | None = None
    # The draws as a sampler sees them.
    unconstrained: np.ndarray | None = None
    variational: GaussianFit | None = None
    parts: Sequence["Posterior"] = ()

    # The fields above that the answers need, besides the draws.
    requires: ClassVar[tuple[str, ...]] = ()
    # True where `predictive_terms` is no average over draws.
    exact_predictive: ClassVar[bool] = False

    @classmethod
    def exact(
        cls, problem: P, run: Run, lam: float, log_z: float, mean_log_lik: float, draws: Mapping[str, np.ndarray]
    ) -> Self:
        """A Gibbs posterior, from ln Z, the mean weighted log-likelihood and `run.size` draws of each parameter."""
        found = cls(
            problem, Complexity.of_gibbs(lam, mean_log_lik, log_z), Draws(draws, run.chains), np.zeros(run.size)
        )
        for rows in blocks(problem.record.n, run.size, BLOCK):
            weights = problem.point_weights[rows]
            found.log_lik += found.pointwise(rows)[:, weights > 0] @ weights[weights > 0]
        return found

    @classmethod
    def listed(cls, source: Any, complexity: Complexity, listing: Listing, log_lik: np.ndarray, run: Run) -> Self:
        """Draws from a list, whose members have these log-likelihoods."""
        drawn = choose(listing.log_weights, run.size, run.rng)
        draws = Draws({"member": drawn} | {name: v[drawn] for name, v in listing.values.items()}, run.chains)
        log_w = listing.log_weights[drawn] - listing.log_prior[drawn]
        return cls(source, complexity, draws, log_lik[drawn], log_w, method="enumeration", listing=listing)

    @property
    def model(self) -> M:
        return self.source.model  # type: ignore[return-value, union-attr]

    @property
    def problem(self) -> P:
        return self.source.problem if isinstance(self.source, Binding) else self.source  # type: ignore[return-value]

    @property
    def size(self) -> int:
        """The number of draws over all chains."""
        return self.log_lik.size

    def log_ratios(self) -> np.ndarray:
        """Each draw's log density against the prior, whose mean estimates the KL."""
        return (
            (self.log_lik + self.complexity.objective.value) / self.complexity.lam if self.log_w is None else self.log_w
        )

    def names(self, derived: bool = True) -> list[str]:
        """Of all that `variables` can give; without `derived`, only those that are no functions of the others."""
        return list(self.draws)

    def variables(self, names: Sequence[str] | None = None) -> Draws:
        """Draws of at least these variables."""
        return self.draws

    def coordinates(self) -> np.ndarray:
        """Draws × real parameters, for a joint credible region."""
        real = [self.draws.columns(name) for name in self.draws if self.draws[name].dtype.kind == "f"]
        if not real:
            raise Unsupported(f"{self.model.name} has no real parameters for a credible set to cover. Name a target.")
        return np.column_stack(real)

    def members(self) -> Law:
        """The distribution of the data under each draw: a batch whose first axis runs over the draws."""
        from infocomp.laws.families import law_of

        return law_of(self.model.members(self.draws), "members(draws)")

    def member_batches(self) -> list[tuple[Law, np.ndarray, np.ndarray]]:
        """`members` as batches without repeats. With each: the place in it of some draws, and which draws those are."""
        return [(self.members(), np.arange(self.size), np.arange(self.size))]

    def predictive(self) -> Any:
        """The posterior mixture."""
        from infocomp.laws.mixture import Mixture

        return Mixture(self.members())

    def aimed(self, var_name: str | None, data: Any, rng: np.random.Generator, shared: bool = False) -> Self:
        """The same posterior, whose laws are those of one observed variable at new covariates.

        If the arguments are `shared` with a union's other members, whatever does not apply is passed over.
        """
        if not shared and var_name not in (None, "x"):
            raise ValueError(
                f"var_name chooses among a PyMC model's observed variables, and {self.model.name} has one."
            )
        if not shared and data is not None:
            raise Unsupported(f"{self.model.name} has no covariates, so data= does not apply.")
        return self

    def held_out(self, data: Any, shared: bool = False) -> np.ndarray:
        """The log predictive density or mass of each new observation."""
        return self.predictive().log_density(checks.test_sample(data))

    def pointwise(self, rows: Any = slice(None)) -> np.ndarray:
        """The untempered, unweighted log-likelihood of some observations: draws × rows."""
        return self.members().log_density(self.problem.x[rows, None]).T

    def pointwise_blocks(self) -> Iterator[tuple[slice, Iterable[np.ndarray]]]:
        """`pointwise` of all observations in bounded memory: blocks of rows, each with its draws in parts."""
        for rows in blocks(self.problem.record.n, self.size, BLOCK):
            yield rows, [self.pointwise(rows)]

    def predictive_terms(self, rows: np.ndarray) -> np.ndarray:
        """The log predictive density of some observations, each on its own."""
        return log_mean_exp(self.pointwise(rows), axis=0)

    def plug_in(self, log_weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The log-likelihood of `rows[j]` at the posterior mean under column j of the draws' log weights."""
        raise Unsupported(f'{self.model.name} has no mean parameter to plug in. Use loss="r-log" or "predictive".')

    def log_prior(self) -> np.ndarray:
        """The log prior density or mass of each draw."""
        raise Unsupported(f"{self.model.name} does not give the prior density of its draws.")

    def scaled_terms(self, prior: Any, likelihood: Any) -> tuple[np.ndarray, np.ndarray, dict[str, list[str]]]:
        """The log prior and log-likelihood that a sensitivity check scales, and the names of their terms."""
        if prior is not None or likelihood is not None:
            raise Unsupported(
                f"{self.model.name} has one prior and one likelihood, so prior_var_names and likelihood_var_names "
                "do not apply."
            )
        return self.log_prior(), self.log_lik, {}

    def prior_marginals(self, names: Sequence[str], run: Run) -> Iterator[tuple[str, Law | np.ndarray]]:
        """For each variable, its law given each of many prior draws, or else prior draws of it."""
        prior = self.problem.weighted(np.zeros(self.problem.record.n)).gibbs(1.0, run.but(draws=PRIOR_DRAWS, chains=4))
        if added := [name for name in names if name not in prior.draws]:
            raise ValueError(
                f"{self.model.name} has no prior for {added}. Choose among {list(prior.draws)} with var_names=."
            )
        return ((name, prior.draws[name]) for name in names)

    def keeps_pointwise(self) -> bool:
        """Whether the pointwise values are few enough for a fit to keep."""
        return self.source is not None and self.size * self.problem.record.n <= POINTWISE_LIMIT

    def kept_pointwise(self) -> Draws:
        """They, by observed variable."""
        return Draws({"x": self.pointwise()}, self.draws.chains)

    def kept_scores(self) -> LeftOut | None:
        """The leave-one-out scores, if they are exact and cheap enough for a fit to keep."""
        return None


class Model:
    """A class Γ of distributions with a prior on it. A subclass gives `given` and `members`."""

    posterior_type: type[Posterior] = Posterior
    default_draws = 1000
    # Whether the model has its observations inside it.
    holds_data = False
    parts: Sequence["Model"] = ()

    @property
    def name(self) -> str:
        """What fits and messages call this model."""
        return type(self).__name__

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> "Problem":
        """Check the data and reduce it to what the class needs."""
        raise NotImplementedError

    def members(self, draws: Draws) -> Any:
        """The distribution of one observation under each draw, as one SciPy distribution with array parameters."""
        raise Unsupported(f"{self.name} does not give the distributions of its members.")

    def settings(self) -> Settings:
        """What fixes the likelihood and the prior. By default: the public attributes that are plain data."""
        found = {}
        for name, value in vars(self).items():
            if hasattr(value, "dist") and hasattr(value, "kwds"):
                value = f"{value.dist.name}{value.args}{value.kwds}"
            if not name.startswith("_") and (plain := checks.plain(value)) is not None:
                found[name] = plain
        return found

    def bound(self, origin: Origin) -> "Model":
        """The model with which to read a fit. It refuses a fit of another likelihood or prior."""
        require_same(origin.settings, self.settings())
        return self

    def recall(self, origin: Origin, data: Any = None) -> "Problem":
        """The problem that a fit solved. `data` stands in for observations that it could not keep."""
        return self.given(origin.x() if data is None else data, origin.weights())


@dataclass(eq=False, repr=False)
class Problem:
    """A model with its data. A subclass gives `gibbs`."""

    model: Model
    # The observations along a first axis, and their weights if any were given.
    x: np.ndarray
    weights: np.ndarray | None
    record: DataRecord

    # False where the order of the observations is part of the model, as in a sequence.
    exchangeable = True
    parts: Sequence["Problem"] = field(default=(), init=False)

    @classmethod
    def of(cls, model: Model, data: Any, data_weights: Any, nan_policy: str, *, measure: str) -> Self:
        """From a user's numbers. `measure` says whether the likelihood is a "density" or a "mass"."""
        x, weights = checks.sample(data, data_weights, nan_policy)
        return cls(model, x, weights, DataRecord.of(x, weights, checks.choice(measure, "measure", ["density", "mass"])))

    @property
    def point_weights(self) -> np.ndarray:
        """The weight of each row."""
        return np.ones(self.record.n) if self.weights is None else self.weights

    @cached_property
    def observations(self) -> Observations:
        """What the rows stand for."""
        return Observations.of(self.weights, self.record.n, self.record.weighting)

    @property
    def responses(self) -> np.ndarray:
        """One number per observation."""
        return self.x.reshape(len(self.x), -1)[:, 0]

    def gibbs(self, lam: float, run: Run) -> Posterior:
        """Minimise loss + λ·KL over all posteriors."""
        raise NotImplementedError

    def weighted(self, weights: np.ndarray) -> "Problem":
        """The same observations with other weights: a prefix, a fold or a bootstrap replicate."""
        return self.model.given(self.x, weights)

    def data(self) -> Data:
        """What a fit keeps of the data."""
        return Data.of(self.x, self.weights)
