"""One model of every kind, at any sample size, with what the public functions need beside it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import infocomp as ic

SHAPE = stats.beta(2, 3)
SOURCE = ic.MarkovSource([[0.8, 0.2], [0.4, 0.6]])


@dataclass
class Kind:
    """`make` builds the model. A `plain` PyMC model is what the peers are run on."""

    make: Callable[[], Any]
    data: Any
    test: Any
    truth: Any
    # The truth at the model's own rows, and a point at which to evaluate it.
    reference: Any
    point: Any
    certificate: dict = field(default_factory=lambda: {"max_density": 3})
    plain: Callable[[], Any] | None = None


def independent(make, law):
    def kind(n, rng):
        data, test = (law.rvs(n, rng) for _ in range(2))
        return Kind(make, data, test, law, law, test[0])

    return kind


def sequence(make):
    return lambda n, rng: Kind(make, SOURCE.rvs(n, rng), SOURCE.rvs(n, rng), SOURCE, SOURCE, [0, 1])


def rows(n, rng):
    X = rng.normal(size=(n, 5))
    return X, stats.norm(X @ np.linspace(-1, 1, 5))


def linear(n, rng):
    (X, law), (new, new_law) = rows(n, rng), rows(n, rng)
    test = new, new_law.rvs(random_state=rng)
    return Kind(lambda: ic.LinearRegression(X), law.rvs(random_state=rng), test, rows, law, 0.0)


def compiled(plain, *rest):
    return Kind(lambda: ic.compile(plain(), quiet=True), None, *rest, plain=plain)


def pymc_plain(n, rng):
    import pymc as pm

    x = SHAPE.rvs(n, rng)

    def model():
        with pm.Model() as built:
            pm.Normal("x", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=x)
        return built

    return compiled(model, SHAPE.rvs(n, rng), SHAPE, SHAPE, 0.5)


def pymc_regression(n, rng):
    import pymc as pm

    (X, law), (new, new_law) = rows(n, rng), rows(n, rng)
    y = law.rvs(random_state=rng)

    def model():
        with pm.Model() as built:
            mean = pm.Data("X", X) @ pm.Normal("b", shape=5)
            pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=pm.Data("response", y))
        return built

    return compiled(model, {"X": new, "y": new_law.rvs(random_state=rng)}, rows, law, 0.0)


def pymc_hierarchy(n, rng):
    import pymc as pm

    effects = rng.normal(1, 0.5, 20)

    def grouped(n, rng):
        group = rng.integers(20, size=n)
        return group, stats.poisson(np.exp(effects[group]))

    (group, law), (new, new_law) = grouped(n, rng), grouped(n, rng)
    y = law.rvs(random_state=rng)

    def model():
        with pm.Model() as built:
            effect = pm.Normal("effect", pm.Normal("mu"), pm.HalfNormal("tau"), shape=20)
            pm.Poisson("y", pm.math.exp(effect[pm.Data("group", group)]), observed=pm.Data("response", y))
        return built

    return compiled(model, {"group": new, "y": new_law.rvs(random_state=rng)}, grouped, law, 3)


def bambi(n, rng):
    import bambi as bmb

    def frame():
        x = rng.normal(size=n)
        return pd.DataFrame({"x": x, "y": 1 * (x + rng.logistic(size=n) > 0)})

    data = frame()
    law = stats.bernoulli(stats.logistic.cdf(data["x"]))
    model = bmb.Model("y ~ x", data, family="bernoulli", center_predictors=False, auto_scale=False)
    return Kind(lambda: ic.compile(model, quiet=True), None, frame(), stats.bernoulli(0.5), law, 1, {})


def pymc_loss(n, rng):
    import pymc as pm

    y = rng.normal(size=n)

    def make():
        with pm.Model():
            ic.loss("fit", pm.math.log(pm.math.cosh(y - pm.Normal("centre"))), observed=y)
            return ic.compile(quiet=True)

    return Kind(make, None, y, stats.norm(), stats.norm(), 0.0, {"loss": "log", "loss_range": (0, 20)})


GRID = np.linspace(1, 4, 30)
KINDS = {
    "PyMC, plain": pymc_plain,
    "PyMC, regression": pymc_regression,
    "PyMC, hierarchy": pymc_hierarchy,
    "PyMC, loss": pymc_loss,
    "Bambi": bambi,
    "Candidates": independent(lambda: ic.Candidates([stats.norm(), stats.t(4), stats.laplace()]), stats.logistic()),
    "Net": independent(lambda: ic.Net(stats.beta, a=GRID, b=GRID), SHAPE),
    "Countable": independent(lambda: ic.Countable(stats.poisson, stats.geom(0.5)), stats.poisson(3)),
    "Simplex": independent(lambda: ic.Simplex(6), stats.binom(5, 0.4)),
    "LinearRegression": linear,
    "Histograms": independent(lambda: ic.Histograms(support=(0, 1)), SHAPE),
    "Histograms, equal": independent(lambda: ic.Histograms("equal", support=(0, 1)), SHAPE),
    "PiecewisePolynomials": independent(lambda: ic.PiecewisePolynomials(support=(0, 1)), SHAPE),
    "PiecewisePolynomials, 2 columns": independent(
        ic.PiecewisePolynomials, stats.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]])
    ),
    "MarkovChains": sequence(lambda: ic.MarkovChains(3, alphabet=2)),
    "ContextTrees": sequence(lambda: ic.ContextTrees(5, alphabet=2)),
    "Union": independent(
        lambda: ic.Union({"a": ic.Simplex(2), "b": ic.Net(stats.bernoulli, p=[0.3, 0.5])}), stats.bernoulli(1 / 3)
    ),
}
