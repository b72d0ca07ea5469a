"""The samplers on targets that are written by hand, with no PyMC."""

import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numba
import numpy as np
import nutpie
import pytest
from scipy import stats

from infocomp.core.doubts import Kind, kinds
from infocomp.core.run import Run
from infocomp.samplers import diagnosis, estimates, ladder, mml, nuts, routes, variational
from infocomp.samplers.native import Native
from infocomp.samplers.target import Prior, Sample, Target
from tests.truth import SEED

D = 3


@numba.njit(nogil=True)
def _density(x, w):
    """A standard normal prior, and one observation from normals at ±centre. w is its weight, the centre and a width."""
    weight, centre, width = w[0], w[1], w[2]
    near, far = -((x - centre) ** 2).sum() / (2 * width**2), -((x + centre) ** 2).sum() / (2 * width**2)
    both = np.logaddexp(near, far)
    log_lik = both - np.log(2) - D * np.log(width * np.sqrt(2 * np.pi))
    slope = (centre * (np.exp(near - both) - np.exp(far - both)) - x) / width**2
    log_prior = -(x**2).sum() / 2 - D * np.log(2 * np.pi) / 2
    return np.concatenate((np.array([log_prior, weight * log_lik]), -x, weight * slope)), np.array([log_lik])


def target(centre=0.0, width=0.5, origin=0.0, name="x"):
    w, x, none = np.array([1.0, centre, width]), np.full(D, origin), np.empty(0, dtype=int)
    return Target(Native(_density, x, w), w, 1, x, [name] * D, np.arange(D), none, none, none)


class Normal(Prior):
    doubts, log_mass = (), (0.0, 0.0)
    pool = np.random.default_rng(0).normal(size=(256, D))

    def draw(self, size, rng):
        return rng.normal(size=(size, D))


def run(**options):
    return Run(rng=np.random.default_rng(SEED), progressbar=False, **options)


def log_z(lam, width=0.5):
    return D * (np.log(2 * np.pi * width**2) * -0.5 / lam - np.log(1 + 1 / (lam * width**2)) / 2)


def assert_close(quantity, truth, cap):
    assert abs(quantity.value - truth) < 4 * quantity.mcse + 1e-6 < 4 * cap


@pytest.mark.parametrize("sampler", ["nuts", "smc"])
@pytest.mark.parametrize("lam", [0.3, 5])
def test_a_gaussian(sampler, lam):
    sample = routes.sample_posterior(target(), Normal(), 1 / lam, run(sampler=sampler))
    found, variance = estimates.complexity(sample, Normal(), lam, run()), 1 / (1 + 4 / lam)
    assert (sample.method, found.doubts) == (sampler, ())
    assert_close(found.log_z, log_z(lam), 0.02)
    assert_close(found.kl, D * (variance - 1 - np.log(variance)) / 2, 0.03)


def test_a_missed_mode_is_doubted_and_then_found():
    two = target(centre=1.5, width=0.1, origin=1.5)
    assert Kind.MISSED_MODE in kinds(routes.sample_posterior(two, Normal(), 1.0, run(sampler="nuts")).doubts)
    sample = routes.sample_posterior(two, Normal(), 1.0, run())
    assert sample.method == "smc"
    assert_close(
        estimates.complexity(sample, Normal(), 1.0, run()).log_z, D * stats.norm(0, 1.01**0.5).logpdf(1.5), 0.03
    )


def test_a_ladder():
    rungs, x = ladder.sample_rungs(target(), Normal(), 4.0, 0.05, run(draws=300))
    assert x.shape == (1200 * len(rungs.doubts), D)
    for lam in (0.25, 1.7, 20):
        assert_close(rungs.complexity(lam)[0].log_z, log_z(lam), 0.02)


def test_the_best_gaussian_and_the_mode():
    fit, found = variational.fit_gaussian(target(), Normal(), 2.0, run(), "fullrank")
    np.testing.assert_allclose(fit.root @ fit.root.T, np.eye(D) / 3, atol=1e-3)
    assert_close(found.objective, -2 * log_z(2), 0.01)
    x, found = mml.mml87(target(), Normal(), 2.0, run(), pointwise=False)
    np.testing.assert_allclose(x, 0, atol=1e-6)
    assert found.loss.value == pytest.approx(D * np.log(2 * np.pi / 4) / 2 + D)


@pytest.mark.parametrize("name", ["x", "infinity", "too few", "diverged"])
def test_a_variables_name_does_not_steer_the_retries(name):
    named, rng = target(name=name), np.random.default_rng(0)
    x = rng.normal(0, 0.45, (4000, D)) + np.repeat([-0.15, 0.15], 2000)[:, None]
    sample = Sample(named, 1.0, named.evaluate(x), 4, "nuts")
    sample.doubts = diagnosis.chain_doubts(sample)
    assert kinds(sample.doubts) == {Kind.SLOW_MIXING}
    assert name in sample.doubts[0].message
    assert nuts._smaller_steps_may_help(sample, nuts.CAREFUL, can_anneal=True)
    assert not nuts._smaller_steps_may_help(sample, nuts.MOST_CAREFUL, can_anneal=True)


@pytest.mark.parametrize(
    "function",
    [lambda x, w: (x,), lambda x, w: (x, w.astype(np.float32)), lambda x, w: (x, w[0]), lambda x, w, more=1: (x, w)],
)
def test_a_function_of_another_signature_is_never_called_by_address(function):
    with pytest.raises(RuntimeError, match=r"signature.*numba \d"):
        Native(numba.njit(function), np.zeros(2), np.zeros(2))


def test_a_change_inside_nutpie_is_named(monkeypatch):
    model = nutpie.compile_pymc.CompiledPyMCModel
    assert "user_data" in {field.name for field in fields(model)}
    monkeypatch.setattr(nutpie.compile_pymc, "CompiledPyMCModel", lambda renamed: None)
    with pytest.raises(RuntimeError, match=r"fields of its model object, and nutpie \d"):
        routes.sample_posterior(target(), Normal(), 1.0, run(sampler="nuts"))


def test_none_of_this_imports_pymc():
    code = (
        f"import sys, {__name__} as t; t.test_a_gaussian('nuts', 5); print({{'pymc', 'pytensor'}} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=Path(__file__).parents[2]) == "set()\n"
