"""Risk bounds: the reference table, and no violation over all samples of small random problems."""

import itertools

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp, softmax, xlogy

import infocomp as ic
from tests.classes.test_simplex import lattice
from tests.truth import MEMBERS, PRIOR, Q

FAMILY = ic.Candidates(MEMBERS, PRIOR)
PROBLEMS = (st.integers(0, 2**32), st.integers(1, 6), st.sampled_from([0.5, 0.9, 1, 1.2, 2, 4]))


def all_samples(q, n):
    """The counts of every sample, with their probabilities."""
    counts = np.round(lattice(len(q), n) * n).astype(int)
    return counts, stats.multinomial(n, q).pmf(counts)


def posteriors(members, prior, counts, lam, estimator):
    joint = np.log(prior) + xlogy(counts[:, None], members).sum(axis=2) / lam
    return softmax(joint, axis=1) if estimator == "gibbs" else np.eye(len(prior))[joint.argmax(axis=1)]


def random_problem(seed):
    rng = np.random.default_rng(seed)
    return rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(3), 4), rng.dirichlet(np.ones(4)), rng


def test_reference_rows():
    shared = {"n": 6, "lam": 2}
    assert ic.bounds.resolvability(FAMILY, Q, estimator="mdl", **shared) == pytest.approx(0.2785177179)
    assert ic.bounds.resolvability(FAMILY, Q, estimator="gibbs", **shared) == pytest.approx(0.08944103200)
    table = ic.bounds.risk(FAMILY, Q, estimator="mdl", **shared)
    np.testing.assert_allclose(table["bound"][["resolvability", "localised"]], [0.5570354358, 1.023653633])
    assert table["applies"].tolist() == [True, True, False, False, True]
    assert table["tightest"].sum() == 1
    assert table["bound"][table["tightest"]].item() == pytest.approx(table["bound"].min())
    assert "λ ≤ 1" in table.loc["prior_decay", "reason"]
    assert ic.bounds.prior_decay(FAMILY, Q, n=6, gamma=2, estimator="mdl") == pytest.approx(1.657177261)
    assert ic.bounds.prior_decay(FAMILY, Q, n=6, estimator="mdl") < 1.657177261
    assert ic.bounds.weak_convergence(FAMILY, Q, n=6, estimator="mdl") == pytest.approx(1.303383502)
    assert ic.bounds.bounded_loss(0.1, 2, 100, eta=0.5) == pytest.approx(0.2417569945)
    assert ic.bounds.decoy_failure(3, 4) == pytest.approx(0.5895416990)
    assert [
        next(n for n in range(1, 200) if not ic.bounds.decoy_failure(n, 999, lam=lam)) for lam in (2, 1.5, 1.1, 1.01)
    ] == [4, 5, 18, 161]


def test_reference_risks_of_the_estimators_themselves():
    counts, chance = all_samples(Q, 6)
    divergences, f = [ic.rho_divergence(Q, p) for p in MEMBERS], np.array([1, 0, -1])

    def weights(estimator, lam):
        return np.array(
            [estimator(FAMILY, np.repeat([0, 1, 2], c), lam=lam, draws=1)["weights"]["weight"] for c in counts]
        )

    found = [
        chance @ weights(estimator, lam) @ divergences for estimator, lam in ((ic.mdl, 2), (ic.gibbs, 2), (ic.mdl, 1))
    ]
    np.testing.assert_allclose(found, [0.06075850708, 0.08087285661, 0.06308733539])
    assert chance @ np.abs(weights(ic.mdl, 1) @ MEMBERS @ f - counts @ f / 6) == pytest.approx(0.1535588000)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(*PROBLEMS, st.sampled_from([0.1, 0.25, 0.5, 0.8]), st.sampled_from(["gibbs", "mdl"]))
def test_no_bound_is_violated(seed, n, lam, rho, estimator):
    q, members, prior, rng = random_problem(seed)
    family, (counts, chance) = ic.Candidates(list(members), prior), all_samples(q, n)
    weights = posteriors(members, prior, counts, lam, estimator)
    risk = chance @ weights @ -np.log(members**rho @ q ** (1 - rho)) / (rho * (1 - rho))
    table = ic.bounds.risk(family, q, n=n, lam=lam, estimator=estimator, rho=rho)
    assert table["applies"].any()
    assert (table["bound"][table["applies"]] >= risk - 1e-12).all()
    excess = (weights * (counts @ np.log(q / members).T)).sum(axis=1)
    kl = xlogy(weights, weights / prior).sum(axis=1)
    for penalty in (0, 0.5, 1, 3):
        assert chance @ (excess + penalty * kl) / n >= ic.bounds.floor(family, q, n=n, penalty=penalty) - 1e-12
    if lam >= 1:
        f = rng.uniform(-1, 1, 3)
        assert chance @ np.abs(weights @ members @ f - counts @ f / n) <= ic.bounds.weak_convergence(
            family, q, n=n, lam=lam, estimator=estimator
        )
    if lam == 1:
        assert 0 <= chance @ (excess + kl) / n <= ic.bounds.redundancy(family, q, n=n, estimator=estimator) + 1e-12
    low, high = ic.bounds.hellinger(ic.rho_divergence(q, members[0], rho=rho), rho)
    assert low - 1e-12 <= ic.rho_divergence(q, members[0]) <= high + 1e-12


@settings(max_examples=60, deadline=None, derandomize=True)
@given(*PROBLEMS, st.floats(0.2, 2), st.floats(0.2, 2))
def test_duality_and_the_information_inequalities(seed, n, lam, alpha, b):
    q, _, prior, rng = random_problem(seed)
    losses, (counts, chance) = rng.normal(size=(4, 3)), all_samples(q, n)
    other = rng.dirichlet(np.ones(4))
    best = ic.gibbs(ic.Candidates.from_log_likelihood(-losses, prior), lam=lam, draws=1)["complexity"]
    assert other @ losses.sum(axis=1) + lam * xlogy(other, other / prior).sum() >= best["objective"] - 1e-12
    # The worst posterior for the bound is a Gibbs measure.
    worst = softmax(np.log(prior) - counts @ losses.T - n * alpha * np.log(np.exp(-b * losses) @ q), axis=1)
    sides = np.array(
        [
            ic.bounds.information_posterior(losses, q, prior, w, c, delta=0.2, alpha=alpha, b=b)
            for w, c in zip(worst, counts, strict=True)
        ]
    )
    assert chance @ np.exp(n * (sides[:, 0] - sides[:, 1])) == pytest.approx(0.2)
    assert chance @ (sides[:, 0] > sides[:, 1]) <= 0.2


@pytest.mark.parametrize("estimator", ["gibbs", "mdl"])
def test_factorised_classes_equal_their_lists(estimator):
    shared = {"n": 30, "lam": 1, "estimator": estimator}
    listed = ic.bounds.risk(ic.Candidates(list(lattice(3, 7))), Q, **shared)["bound"]
    found = ic.bounds.risk(ic.Simplex(3, 7), Q, **shared)["bound"]
    np.testing.assert_allclose(found[["prior_decay", "bracketing"]], listed[["prior_decay", "bracketing"]])
    truth = stats.beta(2, 2)
    inside = -truth.entropy() - xlogy(masses := np.diff(truth.cdf(np.linspace(0, 1, 4))), 3 * masses).sum()
    binned = ic.bounds.resolvability(ic.Histograms(3, support=(0, 1), parameters="quantised"), truth, **shared)
    assert binned == pytest.approx(inside + ic.bounds.resolvability(ic.Simplex(3), masses, **shared), abs=1e-4)


@pytest.mark.parametrize("estimator", ["gibbs", "mdl"])
def test_the_sequence_level_resolvability_equals_enumeration(estimator):
    table = np.random.default_rng(0).dirichlet([2, 2], (2, 2))
    x = np.array(list(itertools.product([0, 1], repeat=7)))
    q = table[x[:, :-2], x[:, 1:-1], x[:, 2:]].prod(axis=1) / 4
    members = [(1 / 2 / 5, row[x].prod(axis=1)) for row in lattice(2, 4)]
    members += [
        (1 / 6 / 25, np.array(rows)[x[:, :-1], x[:, 1:]].prod(axis=1) / 2)
        for rows in itertools.product(lattice(2, 4), repeat=2)
    ]
    joint = np.array([np.log(prior) - (xlogy(q, q) - xlogy(q, p)).sum() / 2 for prior, p in members])
    found = ic.bounds.resolvability(
        ic.MarkovChains(1, parameters="quantised", m=4, alphabet=2),
        ic.MarkovSource(table),
        n=7,
        lam=2,
        estimator=estimator,
    )
    assert found == pytest.approx(-2 / 7 * (logsumexp(joint) if estimator == "gibbs" else joint.max()))


def test_bounds_are_withheld_where_they_do_not_hold():
    truth, shared = stats.beta(2, 2), {"n": 500, "lam": 2}
    for model, estimator, cause in (
        (ic.Histograms(support=(0, 1)), "gibbs", "cells="),
        (ic.Histograms("equal"), "gibbs", "from the data"),
        (ic.Histograms("equal", support=(0, 1), parameters="ml"), "mdl", "not a two-part code"),
    ):
        table = ic.bounds.risk(model, truth, estimator=estimator, **shared)
        assert table["bound"].isna().all()
        assert table["reason"].str.contains(cause).all()
    flat, curved = (
        ic.bounds.risk(family(support=(0, 1), cells=32), truth, **shared)["bound"].min()
        for family in (ic.Histograms, ic.PiecewisePolynomials)
    )
    assert 0 < curved < flat < 1
    assert ic.bounds.risk(ic.Histograms(support=(0, 1)), truth, gap=5, **shared)["applies"].any()


@pytest.mark.slow
def test_a_pymc_model_and_its_upper_discretisation():
    with pm.Model() as model:
        pm.Normal("x", pm.Uniform("loc", -5, 5), observed=[0.0])
    n, truth = 200, stats.norm(0.3)
    exact = -np.log(np.sqrt(2 * np.pi / n) / 10) / n
    model = ic.compile(model, quiet=True)
    assert ic.bounds.resolvability(model, truth, n=n) == pytest.approx(exact, abs=0.01 / n)
    cover = ic.bounds.upper_discretisation(stats.norm, {"loc": stats.uniform(-5, 10)}, loc=np.linspace(-5, 5, 101))
    assert cover.epsilon == pytest.approx(0.1 / np.sqrt(2 * np.pi), rel=0.01)
    table = ic.bounds.risk(model, truth, n=n, discretisation=cover)
    assert table.loc["bracketing", "bound"] == pytest.approx(
        4 * exact + 2 * (np.log(100) / n + np.log1p(cover.epsilon)), abs=1e-3
    )
    assert "discretisation=" in ic.bounds.risk(model, truth, n=n).loc["bracketing", "reason"]
    local = 4 * (-2 * np.log(np.sqrt(4 * np.pi / n) / 10) + 2 * np.log(np.sqrt(16 * np.pi / n) / 10)) / n
    assert local <= ic.bounds.localised(model, truth, n=n, lam=2) < 1.6 * local
