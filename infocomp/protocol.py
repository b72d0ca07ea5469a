"""The small protocol between the estimators and a model class.

A `Model` is a class Γ with its prior. `Model.given(data)` returns a `Problem`, which holds whatever of the
data the class needs and solves for any λ. A new class implements `given` and `Problem.gibbs`; every other
method either follows from those or says why it does not apply.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import xarray as xr
from tqdm import tqdm

from infocomp import checks, result
from infocomp.checks import Unsupported
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import log_mean_exp, logsumexp
from infocomp.numerics.threads import CORES
from infocomp.quantities import Complexity
from infocomp.result import DataRecord, Estimate, Groups

if TYPE_CHECKING:
    from infocomp.laws.base import Law

MAX_DRAWS = 10_000_000
# How many pointwise values are held at a time.
BLOCK = 1 << 23


@dataclass(frozen=True)
class Run:
    """How much to draw, and how. The names are those of `pm.sample`."""

    draws: int = 1000
    tune: int = 400
    chains: int = 4
    cores: int = CORES
    rng: np.random.Generator = field(default_factory=np.random.default_rng)
    progressbar: bool = True
    target_accept: float = 0.8
    sampler: str = "auto"
    var_names: tuple[str, ...] | None = None

    @classmethod
    def of(cls, random_seed: Any = None, **options: Any) -> "Run":
        """Check a user's options; those left as None keep their defaults."""
        known = [f.name for f in fields(cls) if f.name != "rng"]
        if unknown := options.keys() - known:
            raise TypeError(f"Unknown option {unknown.pop()!r}. The options are random_seed, {', '.join(known)}.")
        given = {name: value for name, value in options.items() if value is not None}
        for name in given.keys() & {"draws", "tune", "chains", "cores"}:
            given[name] = checks.count(given[name], name, least=int(name != "tune"))
        if "target_accept" in given:
            given["target_accept"] = checks.fraction(given["target_accept"], "target_accept")
        if "progressbar" in given and not isinstance(given["progressbar"], str):
            given["progressbar"] = checks.flag(given["progressbar"], "progressbar")
        if "sampler" in given:
            checks.choice(given["sampler"], "sampler", ["auto", "nuts", "smc", "pymc"])
        if "var_names" in given:
            given["var_names"] = tuple(checks.several(given["var_names"], "var_names"))
        run = cls(rng=checks.generator(random_seed), **given)
        checks.count(run.size, "draws × chains", most=MAX_DRAWS)
        return run

    @property
    def size(self) -> int:
        """The number of draws over all chains."""
        return self.draws * self.chains

    def but(self, **changes: Any) -> "Run":
        """A copy with some options changed, on the same random stream."""
        return replace(self, **changes)

    def progress(self, description: str, total: float | None) -> tqdm:
        """A progress bar that appears only if the work turns out long."""
        layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
        return tqdm(
            desc=description, total=total, disable=not self.progressbar, delay=1.0, leave=False, bar_format=layout
        )


class Model:
    """A class Γ of distributions with a prior on it."""

    default_draws = 1000
    # Whether the model has its observations inside it, and whether its posterior must be sampled by MCMC.
    holds_data = sampled = False
    # The groups of a fit that this class reads, besides its draws.
    reads: tuple[str, ...] = ()
    # The n that a prior may depend on, where it is not the number of rows, as for the expected sample of a truth.
    sample_size: int | None = None

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> "Problem":
        """Check the data and reduce it to what the class needs."""
        raise NotImplementedError

    def with_covariates(self, X: Any) -> "Model":
        """The same class and prior, on other rows."""
        raise Unsupported(f"{self.name} has no covariates, so its truth must be a single distribution.")

    def stored_data(self, fit: xr.DataTree) -> tuple[np.ndarray, np.ndarray | None]:
        """The observations and weights that a class keeps on its fit."""
        if "observed_data" not in fit.children:
            raise Unsupported("This fit's data were too large to store on it. Pass them again as data=.")
        return fit["observed_data"]["x"].values, result.weights_of(fit) if "data_weights" in fit.children else None

    def recall(self, fit: xr.DataTree) -> "Problem":
        """The problem that `fit` solved."""
        return self.given(*self.stored_data(fit))

    def members(self, fit: Groups) -> "Law":
        """The distribution of the data under each draw: a batch whose first axis runs over the draws."""
        raise Unsupported(f"{self.name} does not give the distributions of its members.")

    def member_batches(self, fit: Groups, **which: Any) -> list[tuple["Law", np.ndarray, np.ndarray]]:
        """`members` as batches without repeats. With each: the place in it of some draws, and which draws those are."""
        members = self.members(fit, **which)
        return [(members, np.arange(members.shape[0]), np.arange(members.shape[0]))]

    def predictive(self, fit: Groups, **which: Any) -> Any:
        """The posterior mixture. `which` names the observed variable, for a model with several."""
        from infocomp.laws.mixture import Mixture

        return Mixture(self.members(fit, **which))

    def held_out(self, fit: Groups, data: Any) -> np.ndarray:
        """The log predictive density or mass of each new observation."""
        return self.predictive(fit).log_density(checks.test_sample(data))

    @property
    def name(self) -> str:
        """What messages call this model."""
        return type(self).__name__


class Problem:
    """A model with its data."""

    model: Model
    record: DataRecord
    weights: np.ndarray | None = None
    # Attributes for every fit and path of this problem.
    attrs: Mapping[str, Any] = MappingProxyType({})
    # The observations along a first axis, for classes whose `members` can score them.
    x: np.ndarray
    # False where the order of the observations is part of the model, as in a sequence.
    exchangeable = True
    # Variables of the posterior that are functions of the others.
    derived: frozenset[str] = frozenset()
    # True where `predictive_terms` is no average over draws.
    exact_predictive = False
    # True where the parameters are probabilities, so that the posterior mean of them is the predictive.
    linear = False
    # Draws per chain at each rung of a sampled path.
    rung_draws = 1000

    def gibbs(self, lam: float, run: Run) -> Estimate:
        """Minimise loss + λ·KL over all posteriors."""
        raise NotImplementedError

    def mdl(self, lam: float, run: Run) -> Estimate:
        """Minimise loss + λ·KL over single members."""
        raise Unsupported(f"{self.model.name} has no two-part code, so ic.mdl does not apply. Use ic.gibbs.")

    def variational(self, lam: float, run: Run, family: str) -> Estimate:
        """Minimise loss + λ·KL over Gaussians."""
        raise Unsupported(
            f"ic.variational needs a PyMC model with continuous parameters. {self.model.name} has an exact "
            "posterior: use ic.gibbs."
        )

    def estimate(self, lam: float, estimator: str, run: Run) -> Estimate:
        """`gibbs`, `mdl` or full-rank `variational`, by name."""
        if estimator == "variational":
            return self.variational(lam, run, "fullrank")
        return self.gibbs(lam, run) if estimator == "gibbs" else self.mdl(lam, run)

    def signed(self, estimate: Estimate) -> Estimate:
        """The estimate with the attributes that name this model."""
        return replace(estimate, attrs={**estimate.attrs, "model": self.model.name, **self.attrs})

    def complexity(self, lam: float, run: Run) -> Complexity:
        """The Gibbs posterior's numbers alone."""
        return self.gibbs(lam, run.but(draws=1, chains=1)).complexity

    def log_normaliser(self, lam: float, run: Run) -> tuple[float, str]:
        """ln Z up to a constant of the prior alone, and any doubt about it."""
        found = self.complexity(lam, run)
        return found.log_z.value, " ".join(found.reasons)

    def path(self, lams: np.ndarray, run: Run) -> tuple[list[Complexity], dict[str, xr.Dataset], str]:
        """The numbers at each λ, the groups that `ic.at` needs, and the method's name."""
        rows = along(lams, lambda lam: self.complexity(lam, run), run, "λ path")
        rows += [Complexity.missing(lam, INTERRUPTED) for lam in lams[len(rows) :]]
        return rows, self.data_groups(), "closed form"

    def data_groups(self) -> dict[str, xr.Dataset]:
        """The groups that keep the data."""
        return result.observed(self.x, self.weights)

    def weighted(self, weights: np.ndarray) -> "Problem":
        """The same observations with other weights: a prefix, a fold or a bootstrap replicate."""
        return self.model.given(self.x, weights)

    def refit(self, lam: float, weights: np.ndarray, run: Run, start: Groups | None = None) -> Groups:
        """Gibbs draws under other weights, as cheaply as possible. `start` is a nearby refit."""
        return self.weighted(weights).gibbs(lam, run).groups

    def pointwise(self, fit: Groups, rows: Any = slice(None)) -> np.ndarray:
        """The untempered, unweighted log-likelihood of some observations: draws × rows."""
        return self.model.members(fit).log_density(self.x[rows, None]).T

    def pointwise_blocks(self, fit: Groups) -> Iterator[tuple[slice, Iterable[np.ndarray]]]:
        """`pointwise` of all observations in bounded memory: blocks of rows, each with its draws in parts."""
        for rows in blocks(self.record.n, result.sample_size(fit), BLOCK):
            yield rows, [self.pointwise(fit, rows)]

    def predictive_terms(self, fit: Groups, rows: np.ndarray) -> np.ndarray:
        """The log predictive density of some observations, each on its own."""
        return log_mean_exp(self.pointwise(fit, rows), axis=0)

    def leave_one_out(self, lam: float, estimator: str) -> tuple[np.ndarray, np.ndarray] | None:
        """Each observation's log predictive density without it and with it, if they have a closed form."""
        return None

    def stored_scores(self, lam: float, estimator: str) -> dict[str, xr.Dataset]:
        """The `leave_one_out` group, where it is exact and small."""
        scores = self.leave_one_out(lam, estimator) if self.record.n <= 10_000 else None
        if scores is None:
            return {}
        columns = dict(zip(("elpd", "lppd"), scores, strict=True))
        return {"leave_one_out": result.labelled(columns, dict.fromkeys(columns, ("x_dim_0",)))}

    @property
    def sample_size(self) -> int:
        """The n that the prior is set for."""
        return self.model.sample_size or self.record.n

    @property
    def point_weights(self) -> np.ndarray:
        """The weight of each observation."""
        return np.ones(self.record.n) if self.weights is None else self.weights

    def stored_pointwise(self, groups: Groups) -> dict[str, xr.Dataset]:
        """The `pointwise` group, if it is small enough to store."""
        chains, draws = result.sample_shape(groups)
        if chains * draws * self.record.n > result.POINTWISE_LIMIT:
            return {}
        return {"pointwise": result.draws_group({"x": self.pointwise(groups)}, chains)}

    def posterior(self, refit: Groups, names: Sequence[str] | None) -> xr.Dataset:
        """A refit's `posterior` group, with at least the variables named."""
        return refit["posterior"]

    def coordinates(self, refit: Groups) -> np.ndarray:
        """Draws × real parameters, for a joint credible region."""
        names = [str(name) for name, v in refit["posterior"].data_vars.items() if v.dtype.kind == "f"]
        if not names:
            raise Unsupported(f"{self.model.name} has no real parameters for a credible set to cover. Name a target.")
        return np.column_stack([result.columns(refit, name) for name in names])

    @property
    def responses(self) -> np.ndarray:
        """One number per observation, by which to see whether the data were sorted."""
        return self.x.reshape(len(self.x), -1)[:, 0]

    def sequential(self, lam: float, loss: str, order: np.ndarray) -> np.ndarray | None:
        """SafeBayes's loss of each observation given those before it in `order`, if it has a closed form."""
        return None

    def plug_in(self, fit: Groups, log_weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The log-likelihood of `rows[j]` at the posterior mean under column j of the draws' log weights."""
        if self.linear:
            return logsumexp(self.pointwise(fit, rows) + log_weights, axis=0)
        raise Unsupported(f'{self.model.name} has no mean parameter to plug in. Use loss="r-log" or "predictive".')

    def information_matrices(self, run: Run) -> tuple[np.ndarray, np.ndarray]:
        """At the minimiser of the loss: its Hessian, and each observation's gradient (rows)."""
        raise Unsupported(
            f'method="fisher" needs a loss that is smooth in its parameters, which {self.model.name} lacks.'
        )

    def log_prior(self, fit: Groups) -> np.ndarray:
        """The log prior density or mass of each draw."""
        raise Unsupported(f"{self.model.name} does not give the prior density of its draws.")

    def prior_marginals(self, names: Sequence[str], run: Run) -> Iterator[tuple[str, "Law | np.ndarray"]]:
        """For each variable, its law given each of many prior draws, or else prior draws of it."""
        prior = self.refit(1.0, np.zeros(self.record.n), run.but(draws=10_000, chains=4))
        for name in names:
            yield name, result.stacked(prior, "posterior", name)


class ExactProblem(Problem):
    """A problem in which one routine, `solved`, serves both Gibbs and MDL."""

    def solved(self, lam: float, estimator: str, run: Run) -> Estimate:
        """The numbers and the draws, without what `stored` adds."""
        raise NotImplementedError

    def stored(self, lam: float, estimator: str, groups: Groups) -> dict[str, xr.Dataset]:
        """The groups about single observations that a fit keeps, and a refit does not need."""
        return self.stored_pointwise(groups) | self.stored_scores(lam, estimator)

    def _whole(self, lam: float, estimator: str, run: Run) -> Estimate:
        estimate = self.solved(lam, estimator, run)
        estimate.groups |= self.stored(lam, estimator, estimate.groups) | self.data_groups()
        return estimate

    def gibbs(self, lam: float, run: Run) -> Estimate:
        return self._whole(lam, "gibbs", run)

    def mdl(self, lam: float, run: Run) -> Estimate:
        return self._whole(lam, "mdl", run)

    def complexity(self, lam: float, run: Run) -> Complexity:
        return self.solved(lam, "gibbs", run.but(draws=1, chains=1)).complexity

    def refit(self, lam: float, weights: np.ndarray, run: Run, start: Groups | None = None) -> Groups:
        return cast(ExactProblem, self.weighted(weights)).solved(lam, "gibbs", run).groups


INTERRUPTED = "The run was interrupted before this λ was reached."


def along[T](values: Any, work: Callable[[Any], T], run: Run, description: str) -> list[T]:
    """Do `work` for each value. Ctrl-C ends the loop and keeps whatever is finished."""
    done: list[T] = []
    try:
        with run.progress(description, len(values)) as bar:
            for value in values:
                done.append(work(value))
                bar.update()
    except KeyboardInterrupt:
        if not done:
            raise
    return done


def record(x: np.ndarray, weights: np.ndarray | None, measure: str, **rest: Any) -> DataRecord:
    """Describe observations along the first axis of `x`."""
    from infocomp.numerics.fingerprint import fingerprint, weights_fingerprint

    return DataRecord(
        rest.pop("n", len(x)), fingerprint(x), measure, weights_fingerprint=weights_fingerprint(weights), **rest
    )
