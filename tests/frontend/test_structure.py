"""Each kind of likelihood is known again on other rows, and is told from its nearest neighbour."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from infocomp.inputs import resolve

START = {"init_dist": pm.Normal.dist()}
# From a mean, the response and k, where k = 1 gives the neighbour.
KINDS = {
    "censoring point": lambda m, y, k: pm.Censored("y", pm.Normal.dist(m), lower=None, upper=5 + k, observed=y),
    "truncated law": lambda m, y, k: pm.Truncated("y", [pm.Laplace, pm.Logistic][k].dist(m, 1), lower=0, observed=y),
    "mixture weights": lambda m, y, k: pm.Mixture(
        "y", [0.3 + k / 10, 0.7 - k / 10], [pm.Normal.dist(m), pm.Normal.dist(0, 3, shape=len(y))], observed=y
    ),
    "zeros": lambda m, y, k: [pm.ZeroInflatedPoisson, pm.HurdlePoisson][k]("y", 0.5, pt.exp(m), observed=y.round()),
    "link": lambda m, y, k: pm.Bernoulli("y", [pm.math.invlogit, pm.math.invprobit][k](m), observed=y > 1),
    "constant term": lambda m, y, k: pm.AR("y", pt.stack([m.sum(), 0.1]), constant=bool(k), observed=y, **START),
    "step size": lambda m, y, k: pm.GaussianRandomWalk("y", m.sum(), 1 + k, observed=y, **START),
    "one scale for all rows": lambda m, y, k: pm.Normal("y", m, np.full(len(y), 1.0 + k), observed=y),
    "as many trials as rows": lambda m, y, k: pm.Binomial("y", 20 + k, pm.math.invlogit(m), observed=y.round()),
}


def structure(kind, n, k=0):
    x, y = np.abs(np.random.default_rng(n).normal(size=(2, n)))
    with pm.Model() as model:
        KINDS[kind](pm.Normal("b") * x, y, k)
    return resolve(model).build.structure


@pytest.mark.parametrize("kind", KINDS)
def test_a_structure_follows_new_rows_and_nothing_else(kind):
    stored = structure(kind, 20).settings()
    assert structure(kind, 20).new_rows(stored) is False
    assert structure(kind, 7).new_rows(stored) is True
    try:
        verdict = structure(kind, 20, 1).new_rows(stored)
    except ValueError:
        verdict = None
    assert verdict is None
