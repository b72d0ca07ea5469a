"""One table across estimators, models and values of λ."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.optimize import minimize
from scipy.special import softmax

from infocomp import checks
from infocomp.binding import bind, unchecked
from infocomp.core.doubts import warn
from infocomp.core.origin import COVARIATES_ONLY
from infocomp.core.run import SAMPLER_OPTIONS, Run
from infocomp.core.solve import samples
from infocomp.core.weights import Observations
from infocomp.diagnostics.divergences import per_draw
from infocomp.diagnostics.loo import needs_model, scored
from infocomp.diagnostics.summary import mean_divergence, summary, unit
from infocomp.estimators import fitted
from infocomp.format.read import Fit, is_fit, read_all
from infocomp.inputs import as_law, resolve
from infocomp.numerics.logspace import times
from infocomp.numerics.pareto import LEAST_DRAWS

RANKINGS = ["objective", "loo", "held_out", "rho_divergence"]


def _stacking(scores: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """The weights whose mixture of the predictives scores best (Yao, Vehtari, Simpson and Gelman 2018)."""
    counted = np.isfinite(scores).any(axis=0) & (copies > 0)
    scores, copies = scores[:, counted], copies[counted]
    densities = np.exp(scores - scores.max(axis=0))

    def cost(logits: np.ndarray) -> tuple[float, np.ndarray]:
        weights = softmax(logits)
        mixture = weights @ densities + 1e-300
        return -np.log(mixture) @ copies, -weights * ((densities / mixture) @ copies - copies.sum())

    return softmax(minimize(cost, np.zeros(len(scores)), jac=True).x)


def _each(value: Any, names: list[Any], what: str) -> dict[Any, Any]:
    """One value for all the fits, or a dict with one per name."""
    if isinstance(value, Mapping) and (what == "models" or set(value) == set(names)):
        if missing := set(names) - set(value):
            raise ValueError(f"{what} has no entry for {sorted(map(str, missing))}.")
        return dict(value)
    return dict.fromkeys(names, value)


def _doubt(table: pd.DataFrame, reasons: list[str]) -> None:
    """Add one more reason to each row, where it is not empty."""
    table["reliable"] &= np.array([not reason for reason in reasons])
    table["reason"] = [f"{old} {new}".strip() for old, new in zip(table["reason"], reasons, strict=True)]


def _unfixed_prior(fit: Fit) -> str:
    """Why a fit's evidence cannot weigh it against another model, if its prior has seen the response."""
    note = fit.record.prior_uses_data
    return "" if note in ("", COVARIATES_ONLY) else f"{note} A Bayes factor needs priors that are fixed in advance."


def compare(
    fits: Mapping[Any, xr.DataTree],
    *,
    models: Any = None,
    test_data: Any = None,
    reference: Any = None,
    by: str | None = None,
    rho: float = 0.5,
    units: str = "nats",
    data: Any = None,
) -> pd.DataFrame:
    """Compare fits of the same data, best first.

    Parameters
    ----------
    fits
        Fits by name.
    models
        One model, or one per name. Needed for `test_data` and `reference`, and to cross-validate MDL, unless the fits
        can rebuild theirs.
    test_data
        New observations, or such data by name. A PyMC model with covariates takes a dict of new ``pm.Data`` and
        observed values, or a model built on them. Bambi takes a data frame, and `LinearRegression` a pair (X, y).
    reference
        A true distribution, to which the mean ρ-divergence of each fit is added.
    by
        ``"held_out"``, ``"loo"``, ``"objective"`` or ``"rho_divergence"``. The default is ``"held_out"`` if there is
        test data; ``"objective"`` if all fits share one λ and one estimator, or one is variational; and ``"loo"``
        otherwise, because objectives at different λ are not comparable, and at one λ Gibbs is below MDL by
        construction.
    rho, units
        For the divergence; and ``"nats"`` or ``"bits"``.
    data
        The training data, if they were too large to store on the fits.

    Returns
    -------
    pandas.DataFrame
        ``diff`` is the distance from the best by the measure named in ``ranked_by``, and ``diff_se`` its error.
        ``weight`` is ∝ exp(−objective/λ) when ranking by the objective, and the stacking weight for a score.
        ``score`` is the summed log predictive density, held out or leave-one-out; higher is better.
    """
    stored, table = read_all(fits), summary(fits, units=units)
    names = list(stored)
    one_lam = table["lam"].nunique() == 1
    if by is None:
        comparable = (
            one_lam
            and (table["estimator"].nunique() == 1 or "variational" in set(table["estimator"]))
            and table["objective"].notna().all()
        )
        by = "held_out" if test_data is not None else "objective" if comparable else "loo"
    checks.choice(by, "by", RANKINGS)
    if by == "objective" and not one_lam:
        raise ValueError('Objectives at different λ are not comparable: a smaller λ is always lower. Use by="loo".')
    if (by == "held_out" and test_data is None) or (by == "rho_divergence" and reference is None):
        raise ValueError(f"by={by!r} needs {'test_data' if by == 'held_out' else 'reference'}.")
    given = _each(models, names, "models")
    compiled: dict[int, Any] = {}
    for name, model in given.items():
        if model is not None:
            # A PyMC model that serves several fits is compiled once.
            given[name] = compiled[id(model)] = compiled.get(id(model)) or unchecked(stored[name], model)
    held_out, posteriors = test_data is not None and by != "loo", {}
    if models is not None or held_out or reference is not None:
        posteriors = {name: bind(stored[name], given[name]) for name in names}
    scores = None
    if held_out:
        tests = _each(test_data, names, "test_data")
        scores = [np.ravel(posteriors[name].held_out(tests[name])) for name in names]
        observations = Observations.of(None, scores[0].size, "")
    elif by == "loo" or all(_scored_at_once(fit.alone()) for fit in stored.values()):
        found = [scored(stored[name], given[name], data, Run.of(0)) for name in names]
        observations = stored[names[0]].origin.observations()
        scores = [times(observations.each, one.elpd) for one, _ in found]
        _doubt(table, ["Its leave-one-out score is in doubt." * bool(doubts and by == "loo") for _, doubts in found])
    if by == "objective" and len(names) > 1:
        _doubt(table, [_unfixed_prior(fit) for fit in stored.values()])
    if scores is not None:
        if len({score.size for score in scores}) > 1:
            raise ValueError("The fits score different numbers of points, so their scores cannot be compared.")
        points = np.array(scores) * unit(units)
        with np.errstate(invalid="ignore"):
            table["score"] = points @ observations.copies
            table["score_se"] = np.sqrt(observations.variance(points))
    if reference is not None:
        law, rho, means = as_law(reference, "reference"), checks.fraction(rho, "rho", closed=True), []
        for posterior in posteriors.values():
            values, _, error, _ = per_draw(posterior, law, rho, np.random.default_rng(0))
            means.append(mean_divergence(values, posterior.draws.chains, error))
        table[["rho_divergence", "rho_divergence_mcse"]] = means
    cost = (table[by] if by in table else -table["score"]).to_numpy()
    order = np.argsort(cost, kind="stable")
    with np.errstate(invalid="ignore"):
        if by in table:
            errors = np.hypot(table[f"{by}_mcse"].to_numpy(), table[f"{by}_mcse"].iloc[order[0]])
            weights = (
                softmax(np.nan_to_num(-cost / unit(units) / table["lam"].iloc[0], nan=-np.inf))
                if by == "objective"
                else np.nan
            )
        else:
            errors = np.sqrt(observations.variance(points - points[order[0]]))
            weights = _stacking(points / unit(units), observations.copies)
        table = table.assign(diff=cost - cost[order[0]], diff_se=errors, weight=weights, ranked_by=by).iloc[order]
    table.iloc[0, table.columns.get_indexer(["diff", "diff_se"])] = 0.0
    front = ["ranked_by", "diff", "diff_se", "weight"]
    back = ["kind", "reliable", "reason"]
    table = table[[*front, *table.columns.difference(front + back, sort=False), *back]]
    table.insert(0, "rank", range(len(table)))
    table.attrs = {"ranked_by": by, "units": units}
    return table


def _scored_at_once(fit: Fit) -> bool:
    """Whether leave-one-out needs neither the model nor refits."""
    pointwise = fit.estimator != "variational" and not fit.record.no_pointwise and fit.record.size > 1
    return pointwise and not needs_model(fit) and (fit.size == 1 or fit.size >= LEAST_DRAWS)


def bayes_factor(
    first: Any,
    second: Any,
    data: Any = None,
    *,
    lam: float = 1.0,
    potentials: Mapping[str, str] | None = None,
    data_weights: Any = None,
    nan_policy: str = "raise",
    draws: int | None = None,
    tune: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    target_accept: float | None = None,
    sampler: str = "auto",
) -> pd.Series:
    """The ratio of two models' evidence, Z(first) / Z(second).

    Parameters
    ----------
    first, second
        PyMC or Bambi models, classes, or Gibbs fits of them.
    data, lam
        These and the other arguments are those of `gibbs`, for whichever is not yet fitted.

    Returns
    -------
    pandas.Series
        ``bayes_factor``, ``log_bayes_factor``, the latter's ``mcse``, ``reliable`` and ``reason``.
    """
    run = Run.of(random_seed, draws, tune, chains, cores, progressbar, target_accept, sampler)
    pair = {"first": first, "second": second}
    models = {name: resolve(one, potentials) for name, one in pair.items() if not is_fit(one)}
    if not any(map(samples, models.values())):
        run.refuse(SAMPLER_OPTIONS, "Nothing is sampled for this Bayes factor")
    checks.same_order(data=data, data_weights=data_weights)
    with run.on_cores():
        for name, model in models.items():
            problem = model.given(None if model.holds_data else data, data_weights, nan_policy)
            pair[name] = fitted(problem, checks.lam(lam), "gibbs", run)
    fits = read_all(pair)
    table = summary(fits)
    if table["lam"].nunique() > 1 or (table["estimator"] != "gibbs").any():
        raise ValueError("A Bayes factor needs two Gibbs fits at the same λ.")
    reasons = [f"{name.capitalize()}: {reason}" for name, reason in table["reason"].items() if reason]
    if unfixed := max(map(_unfixed_prior, fits.values())):
        reasons.append(unfixed)
        warn(unfixed)
    log_ratio = table["log_z"].iloc[0] - table["log_z"].iloc[1]
    with np.errstate(over="ignore"):
        values = [np.exp(log_ratio), log_ratio, np.hypot(*table["log_z_mcse"]), not reasons, " ".join(reasons)]
    return pd.Series(values, ["bayes_factor", "log_bayes_factor", "mcse", "reliable", "reason"], dtype=object)
