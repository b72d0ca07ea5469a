"""Context trees against a list of all trees."""

import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.special import digamma, gammaln, logsumexp, softmax

import infocomp as ic
from tests.truth import reference_file

pytestmark = pytest.mark.filterwarnings("ignore::infocomp.SelectionWarning")


def numbers(fit):
    return ic.summary(fit)["value"]


def all_trees(symbols, depth, stop, context=""):
    if len(context) == depth:
        return [([context], 1.0)]
    below = itertools.product(*(all_trees(symbols, depth, stop, s + context) for s in symbols))
    return [
        ([context], stop),
        *(([c for part, _ in parts for c in part], (1 - stop) * np.prod([p for _, p in parts])) for parts in below),
    ]


class Listed:
    """Every tree's score, by direct counting at the given positions."""

    def __init__(self, text, symbols, depth, stop, lam, positions=None, a=0.5):
        self.trees = all_trees(symbols, depth, stop)
        self.symbols = symbols
        self.rows = {}
        joint = []
        self.losses = []
        positions = range(depth, len(text)) if positions is None else positions
        for leaves, prior in self.trees:
            counts = np.array(
                [[sum(text[:i].endswith(c) and text[i] == s for i in positions) for s in symbols] for c in leaves]
            )
            own = a + counts / lam
            self.rows |= dict(zip(leaves, own, strict=True))
            joint.append(
                np.log(prior)
                + (gammaln(own) - gammaln(a)).sum()
                - (gammaln(own.sum(axis=1)) - gammaln(a * len(symbols))).sum()
            )
            self.losses.append(-(counts * (digamma(own) - digamma(own.sum(axis=1))[:, None])).sum())
        self.joint, self.weights = np.array(joint), softmax(joint)

    def after(self, history, expected=False):
        rows = np.array([next(self.rows[c] for c in leaves if history.endswith(c)) for leaves, _ in self.trees])
        totals = rows.sum(axis=1, keepdims=True)
        return self.weights @ (digamma(rows) - digamma(totals) if expected else rows / totals)


CASES = [("abbabbabbbabbaabbabb", "ab", 3, 0.5), ("aaaaaaabaaaaab", "ab", 3, 0.3), ("abcabcabbacbcabc", "abc", 2, 0.75)]


@pytest.mark.parametrize("lam", [0.3, 1, 4])
@pytest.mark.parametrize(("text", "symbols", "depth", "stop"), CASES)
def test_both_recursions_equal_enumeration(text, symbols, depth, stop, lam):
    family = ic.ContextTrees(depth, stop=stop, initial="condition")
    listed = Listed(text, symbols, depth, stop, lam)
    fit = ic.gibbs(family, text, lam=lam, draws=500, random_seed=0)
    best = ic.mdl(family, text, lam=lam)
    assert numbers(fit)["log_z"] == pytest.approx(logsumexp(listed.joint))
    assert numbers(fit)["loss"] == pytest.approx(listed.weights @ listed.losses)
    assert numbers(best)["objective"] == pytest.approx(-lam * listed.joint.max())
    assert set(family.contexts(best)) == set(listed.trees[listed.joint.argmax()][0])
    np.testing.assert_allclose(family.top(text, 6, lam=lam)["posterior"], np.sort(listed.weights)[::-1][:6])
    for history in map("".join, itertools.product(symbols, repeat=depth)):
        np.testing.assert_allclose(ic.predictive(fit, family).next_symbol(history), listed.after(history))
    sizes = Counter(fit["posterior"]["leaves"].values.ravel())
    for size in {len(leaves) for leaves, _ in listed.trees}:
        share = listed.weights @ [len(leaves) == size for leaves, _ in listed.trees]
        assert stats.binomtest(sizes[size], 2000, share).pvalue > 1e-4
    assert len(family.contexts(fit, 7)) == fit["posterior"]["leaves"].values[0, 7]
    loss = fit["information"]["loss"]
    assert abs(loss.mean() - numbers(fit)["loss"]) < 4 * loss.std() / np.sqrt(2000)
    uniform = ic.gibbs(ic.ContextTrees(depth, stop=stop), text, lam=lam)
    assert numbers(uniform)["loss"] == pytest.approx(numbers(fit)["loss"] + depth * np.log(len(symbols)))


@pytest.mark.parametrize(("text", "symbols", "depth", "stop"), CASES)
def test_scores_of_single_symbols_equal_refits(text, symbols, depth, stop):
    family = ic.ContextTrees(depth, stop=stop, initial="condition")
    positions = range(depth, len(text))

    def score(i, seen, **options):
        return Listed(text, symbols, depth, stop, 2, seen).after(text[:i], **options)[symbols.index(text[i])]

    scores = ic.loo(ic.gibbs(family, text, lam=2))
    np.testing.assert_allclose(np.exp(scores.elpd_i), [score(i, set(positions) - {i}) for i in positions])
    assert scores.p + scores.elpd == pytest.approx(sum(np.log(score(i, positions)) for i in positions))
    found = {
        loss: ic.select_lambda(family, text, lam=[2], loss=loss)["selection"]["criterion"].item()
        for loss in ("predictive", "r-log")
    }
    assert found["predictive"] == pytest.approx(-sum(np.log(score(i, range(depth, i))) for i in positions))
    assert found["r-log"] == pytest.approx(-sum(score(i, range(depth, i), expected=True) for i in positions))


@pytest.mark.parametrize(
    ("name", "log_z", "row"),
    [
        ("pewee.txt", -367.192783, [11, 4, 4.125e-5, 0.124360]),
        ("MN908947.3.txt", -39904.109726, [13, 3, 4.303e-5, 0.963032]),
    ],
)
def test_published_trees(name, log_z, row):
    text, family = reference_file(name).strip(), ic.ContextTrees(10, initial="condition")
    assert numbers(ic.gibbs(family, text))["log_z"] == pytest.approx(log_z, abs=1e-6)
    np.testing.assert_allclose(
        family.top(text, 1).loc[0, ["leaves", "depth", "prior", "posterior"]].astype(float), row, rtol=2e-4
    )


def test_contexts_longer_than_a_word_and_large_alphabets():
    rng = np.random.default_rng(0)
    codes = np.tile(rng.integers(0, 3, 23), 6)
    family = ic.ContextTrees(20, alphabet=300, stop=0.9999)
    fit = ic.gibbs(family, codes, random_seed=0)
    steps = ic.select_lambda(family, codes, lam=[1], loss="predictive")["selection"]["criterion"].item()
    assert numbers(fit)["log_z"] == pytest.approx(-steps)
    loss = fit["information"]["loss"]
    assert abs(loss.mean() - numbers(fit)["loss"]) < 4 * loss.std() / 20
    assert ic.predictive(fit, family).next_symbol(codes).sum() == pytest.approx(1)


@pytest.mark.parametrize("family", [ic.ContextTrees, ic.MarkovChains])
def test_sequences_as_users_hold_them(family):
    text = "abbabbabbbabbaabbabb"
    expected = numbers(ic.gibbs(family(2), text))
    for data in (
        text.encode(),
        list(text),
        pd.Series(list(text), dtype="category"),
        [(s, 1) for s in text],
        [s == "a" for s in text],
        xr.DataArray(list(text)),
    ):
        np.testing.assert_allclose(numbers(ic.gibbs(family(2), data)), expected)
    several = numbers(ic.gibbs(family(2), [list(text[:9]), list(text[9:])]))
    np.testing.assert_allclose(numbers(ic.gibbs(family(2, several=True), [text[:9], text[9:]])), several)
    gapped = [*text[:9], None, *text[9:]]
    np.testing.assert_allclose(numbers(ic.gibbs(family(2), gapped, nan_policy="omit")), several)
    with pytest.raises(ValueError, match=r"1 missing.*position 9"):
        ic.gibbs(family(2), gapped)
    with pytest.raises(ValueError, match="outside the alphabet"):
        ic.gibbs(family(2, alphabet="ac"), text)
    with pytest.raises(ValueError, match="limit of 255"):
        family(10**6)


@pytest.mark.parametrize("estimator", [ic.gibbs, ic.mdl])
@pytest.mark.parametrize("initial", ["uniform", "condition"])
@pytest.mark.parametrize("family", [ic.ContextTrees, ic.MarkovChains])
@pytest.mark.parametrize("text", ["a" * 50, "ab", "abc" * 9])
def test_awkward_sequences(text, family, initial, estimator, tmp_path):
    model = family(5, initial=initial)
    estimator(model, text).to_netcdf(tmp_path / "fit.nc")
    fit = xr.load_datatree(tmp_path / "fit.nc")
    source = ic.predictive(fit, model)
    assert np.isfinite(numbers(fit)["objective"])
    for context in ("", text, "az"):
        assert source.next_symbol(context).sum() == pytest.approx(1)
    assert 0 < source.log_loss("abz") < np.inf
    assert set(source.rvs(20, random_state=0)) <= set(text)


@pytest.mark.parametrize("family", [ic.ContextTrees(4), ic.MarkovChains(4)])
def test_a_source_is_recovered_simulated_and_measured(family):
    table = np.array([[[0.9, 0.1], [0.3, 0.7]], [[0.5, 0.5], [0.2, 0.8]]])
    truth = ic.MarkovSource(table)
    fit = ic.gibbs(family, truth.rvs(20_000, 0), random_seed=0)
    source = ic.predictive(fit, family)
    x = source.rvs(100_000, random_state=0)
    for a, b in itertools.product([0, 1], repeat=2):
        assert source.next_symbol([0, 0, a, b])[1] == pytest.approx(table[a, b, 1], abs=0.03)
        assert x[2:][(x[:-2] == a) & (x[1:-1] == b)].mean() == pytest.approx(table[a, b, 1], abs=0.035)
    assert 0 < ic.summary(ic.compute_divergence(fit, family, reference=truth)).loc["rho_divergence", "value"] < 1e-3


@pytest.mark.parametrize("rho", [0, 0.3, 0.8, 1])
def test_the_divergence_of_sequence_laws_equals_enumeration(rho):
    rng = np.random.default_rng(0)
    first, second = rng.dirichlet([1, 1], 2), rng.dirichlet([1, 1], (2, 2))
    q, p = ic.MarkovSource(first), ic.MarkovSource(second)
    p.length = 6
    x = np.array(list(itertools.product([0, 1], repeat=6)))
    laws = (first[x[:, :-1], x[:, 1:]].prod(axis=1) / 2, second[x[:, :-2], x[:, 1:-1], x[:, 2:]].prod(axis=1) / 4)
    assert 6 * ic.rho_divergence(q, p, rho=rho, log_form=True) == pytest.approx(
        ic.rho_divergence(*laws, rho=rho, log_form=True)
    )


@pytest.mark.parametrize(
    "family", [ic.ContextTrees(8, alphabet=2), ic.MarkovChains(8, alphabet=2, concentration=0.5)], ids=["tree", "chain"]
)
def test_diagnostics_where_the_table_changes_size(family):
    x = ic.MarkovSource([[0.8, 0.2], [0.4, 0.6]]).rvs(3000, 0)
    fit = ic.gibbs(family, x, draws=500, random_seed=0)
    counts = np.bincount(x[1:][x[:-1] == 0])
    expected = ic.rho_divergence(stats.beta(*(counts + 0.5)), stats.beta(0.5, 0.5), rho=0)
    gain = ic.information_gain(fit, family).loc["transition[0, 0]"]
    assert abs(gain["kl"] - expected) < 4 * gain["mcse"] < 0.5
    figure = ic.plot_path(ic.path(family, x, lam=[1, 1000]), family, backend="none")
    assert not any("transition" in name for name in figure.viz["panel"].values)
    source = ic.predictive(fit, family)
    for call in (lambda: ic.compute_divergence(fit, family), lambda: ic.rho_divergence(source, source)):
        with pytest.raises(ic.Unsupported, match="MarkovSource as reference"):
            call()


def test_a_prior_of_huge_trees_still_gives_the_exact_numbers():
    text, model = Path(__file__).read_bytes()[:2000], ic.ContextTrees(stop=0.5)
    fit = ic.gibbs(model, text, random_seed=0)
    loss = fit["information"]["loss"]
    assert "cut off" in fit.attrs["drawn_trees"]
    assert float(fit["complexity"]["log_z"]) == pytest.approx(
        ic.path(model, text, lam=[1])["complexity"]["log_z"].item()
    )
    assert abs(loss.mean() - fit["complexity"]["loss"]) < 4 * loss.std() / np.sqrt(loss.size)


@pytest.mark.parametrize("symbols", [["a", "\0", "b"], [1, "a", 2.5], [(1, 2), True, "x"]])
@pytest.mark.parametrize("kind", [ic.ContextTrees, ic.MarkovChains, ic.Simplex])
def test_a_path_of_unusual_symbols_gives_its_fits(kind, symbols):
    data = [symbols[i] for i in np.random.default_rng(0).integers(3, size=60)]
    for model in (kind(), kind(alphabet=symbols)):
        fits = {"at": ic.at(ic.path(model, data, lam=[1, 2]), 2), "direct": ic.gibbs(model, data, lam=2)}
        first, second = ic.compare(fits, test_data=data)[["log_z", "score"]].to_numpy()
        np.testing.assert_allclose(first, second)
    with pytest.raises(ValueError, match="one text"):
        ic.gibbs(kind(), [1, "1"] * 9)
