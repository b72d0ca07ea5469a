"""The convergence rates that the theory gives, by simulation."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import i0

import infocomp as ic
from infocomp.laws.base import Law
from tests.truth import QUIET, SEED

pytestmark = pytest.mark.slow


def slope(x, y):
    return np.polyfit(np.log(x), np.log(y), 1)[0]


def test_the_localised_bound_has_the_parametric_rate():
    ns, rows, truth = np.array([100, 10**3, 10**4, 10**5]), [], stats.norm(np.pi / 10)
    for n in ns:
        net = ic.Net(stats.norm, loc=np.linspace(0, 1, int(np.sqrt(n)) + 1))
        table = ic.bounds.risk(net, truth, n=n, lam=2, estimator="mdl")["bound"]
        study = ic.simulate(net, truth, n=n, lam=2, estimator="mdl", repeats=300, bound=False, **QUIET)
        rows.append(n * np.array([study["risk_log_form"].item(), table["localised"], table["resolvability"]]))
    risk, local, whole = np.transpose(rows)
    assert ((risk > 0.35) & (risk < 0.75)).all()
    assert np.ptp(local) < 1.5
    np.testing.assert_allclose(whole, 4 * np.log(np.sqrt(ns) + 1), atol=0.4)
    assert risk[-1] < local[-1] < whole[-1]


def test_standard_mdl_fails_on_decoys_and_a_larger_lambda_does_not():
    n, m, rng, fooled = 6, 40, np.random.default_rng(SEED), []
    for _ in range(1500):
        decoys = rng.permuted(np.tile(np.arange(2 * m) < m, (2**n, 1)), axis=1) / m
        family = ic.Candidates(np.r_[np.full((1, 2 * m), 0.5 / m), decoys], np.r_[0.25, np.full(2**n, 0.75 / 2**n)])
        x = rng.integers(2 * m, size=n)
        fooled.append([ic.mdl(family, x, lam=lam)["posterior"]["member"].item() > 0 for lam in (1, 2)])
    standard, safe = np.sum(fooled, axis=0)
    assert stats.binomtest(standard, 1500, ic.bounds.decoy_failure(n, m)).pvalue > 1e-3
    assert safe == ic.bounds.decoy_failure(n, m, lam=2) == 0


def test_weak_convergence_at_lambda_one():
    rng, means, gaps = np.random.default_rng(SEED), np.linspace(-3, 3, 601), []
    net = ic.Net(stats.norm, loc=means)
    for n in (30, 300, 3000):
        samples = rng.normal(0.4, 1, (100, n))
        fitted = [means[ic.mdl(net, x)["posterior"]["member"].item()] for x in samples]
        gaps.append(np.abs(np.exp(-0.5) * np.sin(fitted) - np.sin(samples).mean(axis=1)).mean())
        assert gaps[-1] < ic.bounds.weak_convergence(net, stats.norm(0.4), n=n, estimator="mdl")
    assert slope([30, 300, 3000], gaps) == pytest.approx(-0.5, abs=0.1)


class Wave(Law):
    """A smooth density on the unit interval or square, ∝ exp(sin 2πx) along each axis."""

    def __init__(self, d):
        self.event_shape, self.integrable = (() if d == 1 else (d,)), d == 1
        self.grid = np.linspace(0, 1, 200_001)
        self.levels = np.r_[0, np.cumsum(np.exp(np.sin(np.pi * (self.grid[1:] + self.grid[:-1]))))] / 200_000 / i0(1)

    def log_density(self, x):
        each = np.where((x >= 0) & (x <= 1), np.sin(2 * np.pi * x) - np.log(i0(1)), -np.inf)
        return each.sum(axis=-1) if self.event_shape else each

    def ppf(self, q):
        return np.interp(q, self.levels, self.grid)

    def support(self):
        return 0.0, 1.0

    def draw(self, size, rng):
        return self.ppf(rng.random(size + self.event_shape))


def test_the_histogram_rate_and_its_bins():
    # Up to n = 1,000 two bins, one for each half of the wave, give the shortest code; the rate sets in above that.
    ns = np.geomspace(10**4, 10**6, 5).astype(int)
    model = ic.Histograms("equal", support=(0, 1), parameters="quantised")
    study = ic.simulate(model, Wave(1), n=ns, lam=2, estimator="mdl", repeats=8, **QUIET).squeeze()
    print("histogram", slope(ns / np.log(ns), study["risk"]), slope(ns / np.log(ns), study["size"]))
    assert slope(ns / np.log(ns), study["risk"]) == pytest.approx(-2 / 3, abs=0.07)
    assert slope(ns / np.log(ns), study["size"]) == pytest.approx(1 / 3, abs=0.04)
    assert (study["risk_log_form"] < study["bound"]).all()


@pytest.mark.parametrize(("d", "flat", "curved"), [(1, -2 / 3, -6 / 7), (2, -2 / 4, -6 / 8)])
def test_polynomials_converge_faster(d, flat, curved):
    ns = np.array([10**3, 10**4, 10**5])
    options = {"lam": 2, "estimator": "mdl", "repeats": 6, "draws": 4, "bound": False, **QUIET}
    risks = [
        ic.simulate(model, Wave(d), n=ns, **options)["risk"].squeeze()
        for model in (ic.Histograms(support=(0, 1)), ic.PiecewisePolynomials(2, support=(0, 1)))
    ]
    rates = [slope(ns / np.log(ns), risk) for risk in risks]
    print(f"d = {d}: rates {rates}")
    assert rates[0] == pytest.approx(flat, abs=0.12)
    assert rates[1] < curved + 0.12
    assert (risks[1] < risks[0]).all()


def test_markov_redundancy_and_order_recovery():
    truth = ic.MarkovSource([[[0.9, 0.1], [0.3, 0.7]], [[0.5, 0.5], [0.2, 0.8]]])
    ns = np.array([300, 3000, 30_000])
    for parameters, per_parameter in (("quantised", 1.0), ("dirichlet", 0.5)):
        model = ic.MarkovChains(4, parameters=parameters, alphabet=2)
        study = ic.simulate(model, truth, n=ns, estimator="mdl", repeats=40, draws=4, **QUIET).squeeze()
        bounds = [ic.bounds.redundancy(model, truth, n=n) for n in ns]
        assert ((study["excess"] > 0) & (study["excess"] < bounds + 3 * study["excess_mcse"])).all()
        assert np.diff(ns * study["excess"])[-1] / np.log(10) == pytest.approx(4 * per_parameter, abs=0.4)
        assert study["size"].values[-1] == 2
        assert (study["risk_log_form"] < study["bound"]).all()
