"""The classical two-stage codes against enumeration."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp, softmax, xlogy

import infocomp as ic
from infocomp.binding import bind
from tests.truth import X, assert_mean, reference_file


def numbers(fit):
    return ic.summary(fit)["value"]


def lattice(k, m):
    return np.array([c for c in itertools.product(range(m + 1), repeat=k) if sum(c) == m]) / m


def test_reference_rows():
    family = ic.Simplex(3, 10)
    assert numbers(ic.gibbs(family, X, lam=2))["log_z"] == pytest.approx(-4.304016525)
    best = ic.mdl(family, X, lam=2)
    assert numbers(best)["objective"] == pytest.approx(14.47613455)
    np.testing.assert_allclose(best["posterior"]["p"], [[[0.3, 0.5, 0.2]]])
    binned = ic.gibbs(ic.Histograms(3, support=(0, 1), resolution=0), (np.array(X) + 0.5) / 3, lam=2)
    np.testing.assert_allclose(numbers(binned)[["log_z", "kl"]], [-0.6346070634, 0.3078552071])
    chain = ic.gibbs(ic.MarkovChains(1, min_order=1), "00101110", lam=2)
    np.testing.assert_allclose(numbers(chain)[["log_z", "kl"]], [-3.460088899, 0.2331430037])


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 60), min_size=1, max_size=4).filter(any), st.integers(4, 12), st.floats(-2, 3))
def test_the_lattice_equals_enumeration(counts, m, log_lam):
    k, lam, points = len(counts), 10**log_lam, lattice(len(counts), m)
    log_lik, x = xlogy(counts, points).sum(axis=1), np.repeat(np.arange(k), counts)
    weights, fit = softmax(log_lik / lam), ic.gibbs(ic.Simplex(k, m), x, lam=lam, draws=3)
    assert numbers(fit)["log_z"] == pytest.approx(logsumexp(log_lik / lam) - np.log(len(points)), abs=1e-9)
    assert numbers(fit)["kl"] == pytest.approx(xlogy(weights, weights * len(points)).sum(), abs=1e-8)
    np.testing.assert_allclose(ic.predictive(fit, ic.Simplex(k, m)).pmf(range(k)), weights @ points, atol=1e-12)
    assert numbers(ic.mdl(ic.Simplex(k, m), x, lam=lam))["objective"] == pytest.approx(
        lam * np.log(len(points)) - log_lik.max()
    )


def test_lattice_draws_and_large_denominators():
    points = lattice(3, 10)
    weights = softmax(xlogy([2, 3, 1], points).sum(axis=1) / 2)
    drawn = ic.gibbs(ic.Simplex(3, 10), X, lam=2, random_seed=0)["posterior"]["p"].values.reshape(-1, 1, 3)
    counts = np.isclose(drawn, points).all(axis=2).sum(axis=0)
    assert stats.chisquare(counts[weights > 0], 4000 * weights[weights > 0]).pvalue > 1e-3
    x = np.random.default_rng(0).choice(20, 50_000, p=softmax(np.arange(20) / 4))
    fine, smooth = (ic.gibbs(ic.Simplex(20, parameters=p), x, random_seed=0) for p in ("quantised", "dirichlet"))
    assert numbers(fine)["log_z"] == pytest.approx(numbers(smooth)["log_z"], abs=0.01)
    assert_mean(fine, "p", smooth["mean"]["p"].values, 1e-4)


def test_maximum_likelihood_is_labelled_and_a_coarse_lattice_is_refused():
    fit = ic.mdl(ic.Simplex(3, 10, parameters="ml"), X)
    np.testing.assert_allclose(fit["posterior"]["p"], [[[2 / 6, 3 / 6, 1 / 6]]])
    assert "no guarantee" in fit.attrs["method"]
    with pytest.raises(ic.Unsupported, match="no prior"):
        ic.gibbs(ic.Simplex(parameters="ml"), X)
    for estimator in (ic.gibbs, ic.mdl):
        with pytest.raises(ValueError, match="zero likelihood"):
            estimator(ic.Simplex(3, 2), X)


def test_symbols_as_users_hold_them():
    words = ["b", "a", "b", "c", "a", "a"]
    for data in (words, "babcaa", b"babcaa", pd.Series(words, dtype="category"), np.array(words), [1.0, 0, 1, 2, 0, 0]):
        assert numbers(ic.gibbs(ic.Simplex(m=10), data, lam=2))["log_z"] == pytest.approx(-4.304016525)
    fit = ic.gibbs(ic.Simplex(parameters="dirichlet"), words)
    np.testing.assert_allclose(ic.predictive(fit).pmf(["a", "c", "z"]), [4 / 9, 2 / 9, 0])
    assert "alphabet" in fit.attrs["prior_uses_data"]


def test_numeric_symbols_stand_for_themselves():
    model = ic.Simplex([1, -1, 0], parameters="dirichlet")
    law = ic.predictive(ic.gibbs(model, [-1] * 6 + [0]), model)
    np.testing.assert_allclose(law.cdf([-1, 0, 1]), [0.7, 0.9, 1])
    assert law.ppf(0.5) == -1
    truth = stats.rv_discrete(values=([-1, 0, 1], [0.7, 0.2, 0.1]))
    assert ic.rho_divergence(truth, law) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("code", ["harmonic", "elias-gamma", "elias-delta", "log-star"])
def test_universal_codes_meet_kraft(code):
    total = np.exp(-ic.integer_code_length(np.arange(1, 2**20), code)).sum()
    assert 0.8 < total <= 1
    bits = {"elias-gamma": [1, 3, 9], "elias-delta": [1, 4, 9], "harmonic": np.log2([2, 6, 306])}
    if code in bits:
        np.testing.assert_allclose(ic.integer_code_length([1, 2, 17], code) / np.log(2), bits[code])


@pytest.mark.parametrize(
    "family",
    [
        ic.Simplex(2),
        ic.MarkovChains(2, alphabet=2),
        ic.MarkovChains(2, alphabet=2, parameters="quantised", m=4),
        ic.ContextTrees(2, alphabet=2),
        ic.Histograms("equal", support=(-0.5, 1.5), resolution=1, parameters="quantised"),
        ic.Histograms(support=(-0.5, 1.5), resolution=1),
        ic.Histograms(location=0, scale=1, resolution=1),
        ic.PiecewisePolynomials(2, support=(-0.5, 1.5), resolution=1),
    ],
)
def test_codes_meet_krafts_inequality_over_all_samples(family):
    samples = list(itertools.product([0, 1], repeat=5))
    two_part, mixture = (
        sum(np.exp(-numbers(f(family, x, draws=1))["objective"]) for x in samples) for f in (ic.mdl, ic.gibbs)
    )
    assert 0 < two_part <= mixture + 1e-12
    assert mixture <= 1 + 1e-9


@pytest.mark.parametrize("lam", [0.5, 1, 3])
def test_quantised_chains_and_bins_equal_enumeration(lam):
    x, rows = np.array([0, 0, 1, 0, 1, 1, 1, 0, 1]), lattice(2, 4)
    members = [(np.log(1 / 2 / 5), np.prod(row[x])) for row in rows]
    members += [
        (np.log(1 / 6 / 25), np.prod(np.array(pair)[x[:-1], x[1:]]) / 2) for pair in itertools.product(rows, repeat=2)
    ]
    chains = ic.MarkovChains(1, parameters="quantised", m=4)
    points = np.array([0.1, 0.2, 0.25, 0.7, 0.9])
    bins = [
        (-np.log(k * (k + 1) * len(lattice(k, 4))), np.prod(k * p[(points * k).astype(int)]))
        for k in (1, 2, 3)
        for p in lattice(k, 4)
    ]
    for family, data, listed in (
        (chains, x, members),
        (ic.Histograms([1, 2, 3], support=(0, 1), parameters="quantised", m=4), points, bins),
    ):
        joint = np.array([prior + xlogy(1 / lam, lik) for prior, lik in listed])
        fit = ic.gibbs(family, data, lam=lam, random_seed=0)
        assert numbers(fit)["log_z"] == pytest.approx(logsumexp(joint))
        assert numbers(fit)["loss"] == pytest.approx(-xlogy(softmax(joint), [lik for _, lik in listed]).sum())
        assert numbers(ic.mdl(family, data, lam=lam))["objective"] == pytest.approx(-lam * joint.max())
        loss = fit["information"]["loss"]
        assert abs(loss.mean() - numbers(fit)["loss"]) < 4 * loss.std() / np.sqrt(loss.size)


def test_rain():
    rain = reference_file("rain.txt").strip()
    for order, value in enumerate([-1133.827, -1038.063, -1025.095, -1005.563]):
        fit = ic.mdl(ic.MarkovChains(order, min_order=order, parameters="ml", initial="condition"), rain[3 - order :])
        assert -numbers(fit)["loss"] == pytest.approx(value, abs=1e-3)


@pytest.mark.parametrize("model", [ic.Simplex(), ic.Union({"a": ic.Simplex(), "b": ic.Simplex(m=3)})])
@pytest.mark.parametrize("x", [list("abbaac"), [5, 7, 7, 5, 5, 9]])
def test_a_fit_from_a_path_is_the_direct_fit(model, x):
    fit, direct = ic.at(ic.path(model, x, lam=[1, 4]), 3, model), ic.gibbs(model, x, lam=3)
    assert float(fit["complexity"]["kl"]) == pytest.approx(float(direct["complexity"]["kl"]))
    assert bind(fit, model).held_out(x) == pytest.approx(bind(direct, model).held_out(x))


def test_a_fine_lattice_under_a_broad_posterior():
    """Its windows are long enough for the Fourier transform."""
    counts, m = np.array([0.5, 2.0, 1.25]), 1500
    a, b = np.triu_indices(m + 1)
    points = np.c_[a, b - a, m - b] / m
    log_lik = xlogy(counts, points).sum(axis=1)
    fit = ic.gibbs(ic.Simplex(3, m), [0, 1, 2], data_weights=counts, random_seed=0)
    assert float(fit["complexity"]["log_z"]) == pytest.approx(logsumexp(log_lik) - np.log(len(points)), abs=1e-11)
    np.testing.assert_allclose(fit["mean"]["p"], softmax(log_lik) @ points, atol=1e-11)
    assert_mean(fit, "p", softmax(log_lik) @ points, 0.005)


@pytest.mark.parametrize("estimator", [ic.gibbs, ic.mdl])
def test_leave_one_out_on_a_lattice_equals_refits(estimator):
    family, x, weights = ic.Simplex(4, 7), np.array([0, 1, 0, 2, 1, 1, 3, 2]), np.array([1, 2, 1, 1, 0.5, 2, 1, 3])
    expected = [
        w * ic.predictive(estimator(family, x, lam=2, data_weights=weights * (np.arange(8) != i)), family).logpmf(x[i])
        for i, w in enumerate(weights)
    ]
    np.testing.assert_allclose(ic.loo(estimator(family, x, lam=2, data_weights=weights), family).elpd_i, expected)
