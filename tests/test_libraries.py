"""What infocomp assumes of other libraries, and its own faster versions of their functions against the originals."""

import ast
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.graph.op import Op
from scipy import stats
from scipy.special import gammaln, logsumexp

import infocomp as ic
from infocomp.frontend import atoms, families, operations
from infocomp.inputs import as_law
from infocomp.laws.formulas import LOG_DENSITIES
from infocomp.numerics import pareto

SEEDS = st.integers(0, 2**32)
QUICK = settings(deadline=None, derandomize=True, max_examples=25)


def test_every_op_that_is_known_by_name_exists():
    def below(base):
        return {base.__name__}.union(*map(below, base.__subclasses__()))

    known = [families._FAMILIES, operations.VERIFIED, operations.IMPROPER, operations.CUSTOM, atoms.WITH_ATOMS]
    assert set().union(*known, *operations.TRANSFORM_OWNERS.values()) <= below(Op)


@pytest.mark.parametrize(
    "rv",
    [
        pm.Normal.dist(1, 2), pm.HalfNormal.dist(2), pm.LogNormal.dist(1, 2), pm.StudentT.dist(3, mu=1, sigma=2),
        pm.Cauchy.dist(1, 2), pm.HalfCauchy.dist(2), pm.Laplace.dist(1, 2), pm.Logistic.dist(1, 2),
        pm.Gumbel.dist(1, 2), pm.Uniform.dist(0.2, 5), pm.Exponential.dist(2), pm.Gamma.dist(2, 3),
        pm.InverseGamma.dist(2, 3), pm.Weibull.dist(2, 3), pm.Beta.dist(2, 3), pm.Bernoulli.dist(0.3),
        pm.TruncatedNormal.dist(1, 2, lower=0.2, upper=5), pm.Binomial.dist(5, 0.3), pm.BetaBinomial.dist(2, 3, 5),
        pm.Poisson.dist(2), pm.NegativeBinomial.dist(2, 3), pm.Geometric.dist(0.3), pm.DiscreteUniform.dist(1, 3),
        pm.Categorical.dist([0.2, 0.3, 0.5]),
    ],
    ids=lambda rv: type(rv.owner.op).__name__,
)  # fmt: skip
def test_each_pymc_family_is_read_with_the_right_parameters(rv):
    law = families.known_law(rv, lambda parameters: [p.eval(mode="FAST_COMPILE") for p in parameters])
    x = np.arange(5) if law.discrete else np.array([-1, 0.1, 0.6, 3.0])
    np.testing.assert_allclose(law.log_density(x), pm.logp(rv, x).eval(mode="FAST_COMPILE"), rtol=1e-6)


@pytest.mark.parametrize(("n", "eta"), [(2, 1.0), (3, 2.0), (5, 0.7), (6, 1.0)])
@pytest.mark.slow
def test_pymcs_cholesky_prior_is_normalised_and_its_draws_follow_it(n, eta):
    """Row i is its scale times a point on a half sphere, with a density in proportion to a power of its last entry."""
    with pm.Model():
        rv = pm.LKJCholeskyCov("v", n=n, eta=eta, sd_dist=pm.Gamma.dist(2, 1), compute_corr=False)
    packed, factor = pm.draw(rv, 1500, random_seed=0, mode="FAST_COMPILE"), np.zeros((1500, n, n))
    factor[:, *np.tril_indices(n)] = packed
    i, scale = np.arange(n), np.linalg.norm(factor, axis=2)
    last, power = factor[:, i, i] / scale, 2 * eta - 2 + n - i
    sphere = i / 2 * np.log(np.pi) + gammaln((power + 1) / 2) - gammaln((power + i + 1) / 2)
    expected = (stats.gamma(2).logpdf(scale[0]) - i * np.log(scale[0]) + power * np.log(last[0]) - sphere).sum()
    assert pm.logp(rv, packed[0]).eval(mode="FAST_COMPILE") == pytest.approx(expected)
    assert stats.kstest(scale[:, -1], stats.gamma(2).cdf).pvalue > 1e-3
    for row in range(1, n):
        assert stats.kstest(last[:, row] ** 2, stats.beta((power[row] + 1) / 2, row / 2).cdf).pvalue > 1e-3


def test_private_names_of_other_libraries_stay_where_the_manual_says():
    """An attribute with a leading underscore that no file of ours defines is another library's."""
    root = Path(ic.__file__).parent
    nodes = {
        path.relative_to(root).as_posix(): list(ast.walk(ast.parse(path.read_text()))) for path in root.rglob("*.py")
    }
    everything = [node for found in nodes.values() for node in found]
    ours = {node.name for node in everything if isinstance(node, ast.FunctionDef)}
    ours |= {
        getattr(n, "attr", None) or n.id
        for n in everything
        if isinstance(n, ast.Attribute | ast.Name) and isinstance(n.ctx, ast.Store)
    }
    used = {
        (path, name)
        for path, found in nodes.items()
        for node in found
        if (name := getattr(node, "attr", None) or getattr(node, "arg", None) or "").startswith("_")
        and not name.startswith("__")
        and name not in ours
    }
    assert {path for path, _ in used} == {"frontend/bambi.py", "samplers/callback.py"}, used


@QUICK
@pytest.mark.parametrize("name", LOG_DENSITIES)
@given(SEEDS)
def test_formulas_equal_scipys(name, seed):
    rng, family = np.random.default_rng(seed), getattr(stats, name)
    shapes = {key: np.exp(rng.normal(0, 2, 3)) for key in (family.shapes or "").replace(",", " ").split()}
    shapes |= {"p": np.array([0, rng.random(), 1])} if "p" in shapes else {}
    shapes |= {"n": rng.integers(9, size=3)} if "n" in shapes else {}
    discrete = isinstance(family, stats.rv_discrete)
    frozen = family(**shapes, loc=np.broadcast_to(1.0, 3), **({} if discrete else {"scale": 2.0}))
    x = np.r_[-3:12, np.nan, rng.normal(2, 3, 6) if seed % 2 else []][:, None]
    np.testing.assert_allclose(
        as_law(frozen).log_density(x), (frozen.logpmf if discrete else frozen.logpdf)(x), 1e-11, 1e-11
    )
    np.testing.assert_allclose(as_law(frozen).cdf(x), frozen.cdf(x), 1e-12)


@QUICK
@given(SEEDS, st.sampled_from([60, 400, 4000]), st.integers(1, 30), st.floats(0.5, 1.2))
def test_smoothing_equals_arvizs_however_the_draws_arrive(seed, draws, parts, r_eff):
    rng = np.random.default_rng(seed)
    values, powers = -((rng.standard_t(3, 7) - rng.normal(0, 0.4, (draws, 1))) ** 2) / 2, rng.uniform(0.1, 2, 7)
    elpd, lppd, k = pareto.leave_one_out(np.array_split(values, parts), powers, draws, r_eff)
    log_weights, expected = array_stats.psislw((values * powers).T, r_eff=r_eff)
    np.testing.assert_allclose(k, expected, atol=1e-9)
    np.testing.assert_allclose(elpd, logsumexp(log_weights + values.T, axis=1), atol=1e-9)
    np.testing.assert_allclose(lppd, logsumexp(values, axis=0) - np.log(draws), atol=1e-9)
