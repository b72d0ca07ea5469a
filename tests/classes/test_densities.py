"""Irregular histograms and piecewise polynomials: the recursions, the Laplace error, and awkward data."""

import itertools
from functools import cache

import numpy as np
import pytest
import xarray as xr
from numpy.polynomial import legendre
from scipy import integrate, stats
from scipy.special import betaln, digamma, gammaln, logsumexp, softmax

import infocomp as ic
from infocomp.binding import bind
from infocomp.classes.densities import search
from infocomp.classes.densities.irregular import Partitions
from infocomp.numerics import shapes
from tests.benchmarks.densities import REFERENCE, hellinger
from tests.truth import reference_file

Z = np.random.default_rng(0).normal(size=1000)
FAMILIES = [ic.Histograms, ic.PiecewisePolynomials]


def numbers(fit):
    return ic.summary(fit)["value"]


def shape_integral(t, beta, sd, rng):
    """ln of the prior mean of the tempered likelihood of points in [−1, 1], by importance sampling."""
    nodes, weights = legendre.leggauss(200)
    sums = beta * legendre.legvander(t, sd.size)[:, 1:].sum(axis=0)
    basis = legendre.legvander(nodes, sd.size)[:, 1:]
    mode, root, _ = shapes.posteriors(sums[None], np.array([beta * t.size]), sd, np.array([sd.size]))
    proposal = stats.multivariate_t(mode[0], root[0] @ root[0].T, df=8)
    theta = proposal.rvs(20_000, random_state=rng).reshape(-1, sd.size)
    log_lik = theta @ sums - beta * t.size * logsumexp(theta @ basis.T, b=weights / 2, axis=1)
    return logsumexp(log_lik + stats.norm.logpdf(theta, 0, sd).sum(axis=1) - proposal.logpdf(theta)) - np.log(20_000)


@pytest.mark.parametrize("n", [1, 5, 30, 1000])
@pytest.mark.slow
def test_the_stated_error_of_laplaces_method(n):
    rng, sd = np.random.default_rng(n), ic.PiecewisePolynomials().prior.sd
    for t in (rng.uniform(-1, 1, n), 2 * rng.beta(4, 6, n) - 1, 2 * rng.beta(1, 4, n) - 1):
        found = shapes.all_integrals(legendre.legvander(t, sd.size)[:, 1:].sum(axis=0)[None], np.array([float(n)]), sd)[
            0
        ]
        exact = [shape_integral(t, 1.0, sd[:degree], rng) for degree in range(1, sd.size + 1)]
        assert np.abs(found[1:] - exact).max() < (0.15 if n < 1000 else 0.02)


def test_the_normaliser_of_the_steepest_allowed_piece():
    for theta in ([90.0, 0, 0, 0], [0, -30.0, 0, 0], [0, 30.0, 0, 0], [0, 0, 0, -9.0]):
        exact = integrate.quad(
            lambda t, c=(0, *theta): np.exp(legendre.legval(t, c)) / 2, -1, 1, epsabs=0, epsrel=1e-11
        )[0]
        assert shapes.log_normaliser(np.array(theta)) == pytest.approx(np.log(exact), abs=1e-7)


@pytest.mark.parametrize("lam", [0.5, 1, 3])
@pytest.mark.parametrize("support", [None, (-4, 4), (-4, None)])
@pytest.mark.parametrize("family", FAMILIES)
def test_both_recursions_equal_enumeration(family, support, lam):
    x, model = np.r_[Z[:25], 0.3 + Z[25:40] / 20], family(support=support)
    problem, prior = model.given(x), model.prior
    cuts = problem.grid.cuts(np.array([6, 14, 24, 30, 33, 36, 42, 54, 58]) << 44)
    tails = np.isinf(problem.grid.support)

    @cache
    def shape(i, j):
        t = (2 * x - cuts.x[i] - cuts.x[j])[(x >= cuts.x[i]) & (x < cuts.x[j])] / (cuts.x[j] - cuts.x[i])
        if not prior.sd.size:
            return np.zeros(1)
        sums = legendre.legvander(t, prior.sd.size)[:, 1:].sum(axis=0)
        return shapes.all_integrals(sums[None] / lam, np.array([t.size / lam]), prior.sd)[0] + prior.log_degree

    rows, densities = [], []
    for size in range(2, cuts.x.size + 1):
        for chosen in map(list, itertools.combinations(range(cuts.x.size), size)):
            edges, k = cuts.x[chosen], size - 1
            counts = np.histogram(x, edges)[0]
            if counts.sum() < x.size or (~tails & (edges[[0, -1]] != problem.grid.support)).any():
                continue
            own = prior.concentration + counts / lam
            total = k * prior.concentration + tails.sum() * prior.tail
            flat = (
                cuts.log_prior[chosen].sum()
                + gammaln(k + tails.sum())
                - np.log(k * (k + 1))
                - counts @ np.log(np.diff(edges)) / lam
            )
            flat += (gammaln(own) - gammaln(prior.concentration)).sum() + gammaln(total) - gammaln(total + x.size / lam)
            pieces = [shape(i, j) for i, j in itertools.pairwise(chosen)]
            loss = -counts @ (digamma(own) - digamma(total + x.size / lam) - np.log(np.diff(edges)))
            rows.append((flat + sum(map(logsumexp, pieces)), flat + sum(map(max, pieces)), loss, k))
            densities.append((own / (total + x.size / lam) / np.diff(edges))[np.searchsorted(edges, x[:5]) - 1])
    summed, best, loss, sizes = np.array(rows).T
    placed = search.place(problem.grid, problem.line, prior.sd.size > 0)
    gibbs, mdl = (Partitions(problem.grid, cuts, placed, prior, 1 / lam, maximise) for maximise in (False, True))
    assert gibbs.log_z == pytest.approx(logsumexp(summed), abs=1e-3 if prior.sd.size else 1e-9)
    assert mdl.log_z == pytest.approx(best.max(), abs=1e-3 if prior.sd.size else 1e-9)
    drawn = gibbs.posterior.sample(4000, np.random.default_rng(0))[0]
    assert abs(drawn.mean() - softmax(summed) @ sizes) < 4 * drawn.std() / np.sqrt(4000) + 1e-3
    if not prior.sd.size:
        from infocomp.laws.boxes import Boxes, Pieces

        assert -gibbs.mean_log_lik() == pytest.approx(softmax(summed) @ loss)
        mean = Boxes(Pieces.joined(gibbs.mean([(problem.line,), *problem.grid.tail_coordinates], 1.0)))
        np.testing.assert_allclose(mean.pdf(x[:5]), softmax(summed) @ densities, rtol=1e-4)


@pytest.mark.parametrize("lam", [1, 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_draws_agree_with_the_totals_and_the_mean(family, lam):
    x, model = REFERENCE["claw"].sample(500, np.random.default_rng(0)), family()
    fit = ic.gibbs(model, x, lam=lam, random_seed=0)
    loss, exact = fit["information"]["loss"], family is ic.Histograms
    assert abs(loss.mean() - numbers(fit)["loss"]) < 4 * loss.std() / np.sqrt(1000) + (0 if exact else 0.5 * lam)
    np.testing.assert_allclose(-fit["pointwise"]["x"].sum("x_dim_0"), loss)
    assert fit["complexity"]["log_z"].attrs["kind"] == ("bound" if exact else "approximation")
    assert fit.attrs["restricted"]
    assert "location and scale" in fit.attrs["prior_uses_data"]
    grid, mixture = np.linspace(-2, 3, 11), ic.predictive(fit, model)
    drawn = bind(fit, model).members().pdf(grid[:, None])
    assert (
        np.abs(drawn.mean(axis=1) - mixture.pdf(grid))
        < 4 * drawn.std(axis=1) / np.sqrt(1000) + (0 if exact else 0.03 * mixture.pdf(grid))
    ).all()
    band = ic.credible_band(fit, model, grid)
    assert ((band["lower"] < band["mean"]) & (band["mean"] < band["upper"])).all()
    fine = np.linspace(-2, 3, 20_001)
    assert np.trapezoid(mixture.pdf(fine), fine) == pytest.approx(mixture.cdf(3) - mixture.cdf(-2), abs=2e-4)
    np.testing.assert_allclose(mixture.ppf(mixture.cdf(grid[:3])), grid[:3])
    assert stats.kstest(mixture.rvs(1500, random_state=0), mixture.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("name", "most"), [("normal", 0.4), ("step", 2), ("spiky", 2), ("Cauchy", 1.5), ("lognormal", 0.8)]
)
def test_accuracy(name, most):
    model, truth = ic.PiecewisePolynomials(), REFERENCE[name]
    fit = ic.gibbs(model, truth.sample(10_000, np.random.default_rng(0)), draws=1)
    assert 0 < 1000 * hellinger(truth, ic.predictive(fit, model).pdf) < most


def test_jumps_are_placed_sharply_and_edges_drop_into_numpy():
    x = np.random.default_rng(0).random(200_000)
    x = np.where(x < 0.6, x / 0.6 / np.pi, 1 / np.pi + (x - 0.6) / 0.4 * (1 - 1 / np.pi))
    fit = ic.mdl(ic.Histograms(), x)
    np.testing.assert_allclose(ic.bin_edges(fit), [0, 1 / np.pi, 1], atol=2e-4)
    np.testing.assert_array_equal(ic.bin_edges(x), ic.bin_edges(fit))
    heights = np.histogram(x, ic.bin_edges(fit), density=True)[0]
    np.testing.assert_allclose(ic.predictive(fit, ic.Histograms()).pdf([0.1, 0.9]), heights, rtol=1e-4)


AWKWARD = {
    "rounded": np.round(Z, 1),
    "counts": np.random.default_rng(0).poisson(3, 1000),
    "zero-inflated": np.r_[np.zeros(500), Z[:500] + 1],
    "outlier": np.r_[Z, 1e12],
    "absurd outlier": np.r_[-1e250, Z, 1e200],
    "offset": 1e9 + 1e-3 * Z,
    "tiny": 1e-300 * Z,
    "huge": 1e300 * Z,
    "near-ties": [5.1, 5.1, 5.1 - 1e-15, 5.1 - 1e-15, 3.0],
    "ones and a four": [1] * 12 + [4],
    "zeros and tens": [0] * 700 + [10] * 50,
    "constant": [2.5] * 40,
    "constant zero": [0.0] * 3,
    "one point": [7.3],
    "two points": [1e-5, 3.7e-5],
    "two far clusters": np.r_[Z[:500], 1e9 + Z[500:]],
    "single precision": Z.astype("float32"),
}


@pytest.mark.parametrize("estimator", [ic.gibbs, ic.mdl])
@pytest.mark.parametrize(
    "model",
    [ic.Histograms(), ic.Histograms("equal"), ic.PiecewisePolynomials()],
    ids=["irregular", "equal", "polynomial"],
)
@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_awkward_data_give_a_normalised_density(name, model, estimator):
    x = np.asarray(AWKWARD[name], dtype=float)
    fit = estimator(model, AWKWARD[name], draws=10, random_seed=0)
    density = ic.predictive(fit, model)
    assert np.isfinite(numbers(fit)["objective"])
    assert np.isfinite(fit["information"]["loss"]).all()
    assert np.isfinite(density.logpdf(np.r_[x, x.max() + 100 * (np.ptp(x) or 1)])).all()
    assert density.cdf([-np.inf, np.inf]) == pytest.approx([0, 1])
    margin = np.ptp(x) or max(abs(x[0]), 1)
    assert np.diff(density.cdf([x.min() - margin, x.max() + margin])) > max(0.25, 1 - 2.5 / x.size)
    if estimator is ic.mdl:
        assert np.histogram(x, ic.bin_edges(fit))[0].sum() == x.size


@pytest.mark.parametrize("family", FAMILIES)
def test_awkward_data_keep_their_shape(family):
    def fitted(x):
        return ic.predictive(ic.gibbs(family(), x, draws=1), family())

    grid, plain = np.linspace(-2, 2, 401) + 1e-3, fitted(Z)
    for name, shift, scale, tolerance in (
        ("offset", 1e9, 1e-3, 0.01),
        ("tiny", 0, 1e-300, 1e-6),
        ("huge", 0, 1e300, 1e-6),
        ("outlier", 0, 1, 0.1),
    ):
        ratio = fitted(AWKWARD[name]).pdf(shift + scale * grid) * scale / plain.pdf(grid)
        assert np.abs(np.log(ratio)).mean() < tolerance, name
    assert (
        ic.rho_divergence(stats.norm(), fitted(AWKWARD["rounded"]))
        < 1.5 * ic.rho_divergence(stats.norm(), plain) + 0.002
    )
    np.testing.assert_allclose(
        np.diff(fitted(AWKWARD["counts"]).cdf(np.arange(7) - 0.5)), stats.poisson(3).pmf(range(6)), atol=0.04
    )
    np.testing.assert_allclose(
        np.diff(fitted(AWKWARD["zeros and tens"]).cdf([-0.5, 0.5, 9.5, 10.5])), [14 / 15, 0, 1 / 15], atol=0.005
    )
    atoms = ic.gibbs(family(), AWKWARD["zero-inflated"], draws=1)["atoms"]
    assert (atoms["value"].values.tolist(), atoms["share"].values.tolist()) == ([0], [0.5])
    np.testing.assert_allclose(np.diff(fitted(AWKWARD["zero-inflated"]).cdf([-1e-3, 1e-3, 1])), [0.5, 0.17], atol=0.03)


@pytest.mark.parametrize(
    ("name", "column", "step"),
    [
        ("faithful.csv", "waiting", 1),
        ("faithful.csv", "eruptions", 1 / 60),
        ("hidalgo_stamps.csv", "thickness_mm", 0.001),
    ],
)
@pytest.mark.parametrize("family", FAMILIES)
def test_real_rounded_data_give_no_comb(family, name, column, step):
    x = reference_file(name)[column]
    fit = ic.gibbs(family(), x, draws=1)
    assert fit.attrs["resolution"] == pytest.approx(step, rel=0.1)
    density = ic.predictive(fit, family()).pdf(np.linspace(x.min(), x.max(), 2000))
    assert np.abs(np.diff(density)).sum() < 6 * density.max()


def test_a_stated_support_has_no_tails_and_includes_its_ends():
    for model in (ic.PiecewisePolynomials(support=(0, 1)), ic.Histograms("equal", support=(0, 1))):
        fit = ic.gibbs(model, np.r_[0, stats.norm.cdf(Z[:99]), 1])
        assert (ic.predictive(fit, model).pdf([-0.01, 0, 1, 1.01]) > 0).tolist() == [False, True, True, False]
        assert not fit.attrs["prior_uses_data"]
        with pytest.raises(ValueError, match="outside support"):
            ic.gibbs(model, [0.5, 1.5])


def test_missing_values_and_weights():
    x = np.r_[Z[:50], np.nan, np.inf, Z[50:99]]
    with pytest.raises(ValueError, match=r"2 missing.*position 50"):
        ic.mdl(ic.Histograms(), x)
    np.testing.assert_allclose(
        numbers(ic.gibbs(ic.Histograms(), x, nan_policy="omit")), numbers(ic.gibbs(ic.Histograms(), Z[:99]))
    )
    scaled = ic.gibbs(ic.Histograms("equal"), Z[:99], lam=2.5, data_weights=2.5)
    assert numbers(scaled)["log_z"] == pytest.approx(numbers(ic.gibbs(ic.Histograms("equal"), Z[:99]))["log_z"])


@pytest.mark.parametrize("lam", [0.5, 2])
def test_dyadic_boxes_equal_the_plain_recursion(lam):
    x = np.random.default_rng(0).beta(2, 5, (7, 2))
    model = ic.Histograms(support=(0, 1))
    fit, best = ic.gibbs(model, x, lam=lam, random_seed=0), ic.mdl(model, x, lam=lam)

    @cache
    def total(low, width, depth, combine):
        inside = x[((x >= low) & (x < np.add(low, width))).all(axis=1)]
        if depth == fit.attrs["depth"]:
            return 0.0
        options = [np.log(0.5)]
        for axis, step in enumerate(np.diag(width) / 2):
            left = (inside[:, axis] < low[axis] + step[axis]).sum()
            halves = sum(total(tuple(corner), tuple(width - step), depth + 1, combine) for corner in (low, low + step))
            options.append(
                np.log(0.25)
                + betaln(1 + left / lam, 1 + (len(inside) - left) / lam)
                + len(inside) * np.log(2) / lam
                + halves
            )
        return combine(options)

    assert numbers(fit)["log_z"] == pytest.approx(total((0.0, 0.0), (1.0, 1.0), 0, np.logaddexp.reduce))
    assert numbers(best)["objective"] == pytest.approx(-lam * total((0.0, 0.0), (1.0, 1.0), 0, max))
    loss = fit["information"]["loss"]
    assert abs(loss.mean() - numbers(fit)["loss"]) < 4 * loss.std() / np.sqrt(1000)
    np.testing.assert_allclose(-fit["pointwise"]["x"].sum("x_dim_0"), loss, atol=1e-9)


@pytest.mark.parametrize("d", [2, 5])
@pytest.mark.parametrize("family", FAMILIES)
def test_several_dimensions(family, d):
    truth = stats.multivariate_normal(np.zeros(d), 0.5 * np.eye(d) + 0.5)
    errors = []
    for n in (300, 10_000):
        fit = ic.gibbs(family(), truth.rvs(n, random_state=0), draws=25, random_seed=0)
        density = ic.predictive(fit, family())
        x = truth.rvs(4000, random_state=1)
        y = density.rvs(4000, random_state=2)
        with np.errstate(over="ignore"):
            affinities = (
                np.sqrt(density.pdf(x) / truth.pdf(x)).mean(),
                np.exp((truth.logpdf(y.clip(-99, 99)) - density.logpdf(y)) / 2).mean(),
            )
        assert affinities[0] == pytest.approx(affinities[1], abs=0.04)
        errors.append(1 - affinities[0])
    assert errors[1] < 0.7 * errors[0]


@pytest.mark.filterwarnings("ignore::infocomp.SelectionWarning", "ignore:.*Pareto k")
@pytest.mark.parametrize(
    "model",
    [ic.Histograms(), ic.Histograms("equal"), ic.PiecewisePolynomials(2)],
    ids=["irregular", "equal", "polynomial"],
)
def test_every_verb_works(model, tmp_path):
    x = Z[:120]
    fit = ic.gibbs(model, x, lam=2, draws=50, random_seed=0)
    path = ic.path(model, x, lam=[1, 2, 4])
    assert float(path["complexity"]["kl"].sel(lam=2)) == pytest.approx(numbers(fit)["kl"])
    assert numbers(ic.at(path, 2, model))["kl"] == pytest.approx(numbers(fit)["kl"])
    assert (
        ic.select_lambda(model, x, lam=[1, 30], loss="predictive", draws=100, random_seed=0)["complexity"]["lam"] == 1
    )
    fit.to_netcdf(tmp_path / "fit.nc")
    reopened = xr.load_datatree(tmp_path / "fit.nc")
    np.testing.assert_array_equal(ic.predictive(reopened, model).pdf(x), ic.predictive(fit, model).pdf(x))
    per_draw = ic.compute_divergence(reopened, model, reference=stats.norm())["information"]["rho_divergence"]
    assert per_draw[0, 3] == pytest.approx(ic.rho_divergence(stats.norm(), bind(fit, model).members()[3]), abs=1e-4)
    assert ic.rho_divergence(stats.norm(), ic.predictive(fit, model)) < per_draw.mean() < 0.3
