"""A fit saved by any release opens, and gives with its model the numbers that it gave then."""

import json

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import infocomp as ic
from infocomp.format.groups import VERSION
from tests.saved.make import CASES, DESIGN, FOLDER, numbers, slope
from tests.truth import MEMBERS, PRIOR

FILES = sorted(FOLDER.glob("*.nc"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_saved_fit_gives_the_numbers_of_its_release(file):
    make_model, _, test_data = CASES[file.stem.split("-", 1)[1]]
    found = numbers(ic.load(file), make_model(), test_data)
    for name, expected in json.loads(file.with_suffix(".json").read_text()).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-7, atol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("pymc", slope),
        ("candidates", lambda: ic.Candidates(MEMBERS[::-1], PRIOR)),
        ("candidates", lambda: ic.Candidates(MEMBERS)),
        ("countable", lambda: ic.Countable(stats.poisson, stats.geom(0.4))),
        ("union", lambda: ic.Union({"list": ic.Candidates(MEMBERS, PRIOR), "any": ic.Simplex(3, m=4)})),
        ("regression", lambda: ic.LinearRegression(DESIGN, nested=True)),
        ("tree", lambda: ic.ContextTrees(2, stop=0.9)),
        ("histogram", lambda: ic.Histograms(concentration=30.0)),
        ("density", lambda: ic.PiecewisePolynomials(1)),
    ],
)
def test_a_fit_of_version_1_refuses_another_model(name, other):
    with pytest.raises(ValueError, match="not of this model"):
        ic.predictive(ic.load(FOLDER / f"1-{name}.nc"), other())


def test_a_fit_of_version_1_is_left_as_it_is_and_follows_new_rows():
    fit, model = ic.load(FOLDER / "1-covariates.nc"), slope()
    before = fit.copy(deep=True)
    pm.set_data({"x": [2.0, 3.0]}, model=model)
    expected = stats.norm(fit["posterior"]["b"].values.reshape(-1, 1) * [2, 3]).cdf(0.5).mean(axis=0)
    np.testing.assert_allclose(ic.predictive(fit, model).cdf(0.5), expected)
    assert fit.identical(before)
    with pytest.raises(TypeError, match="model is needed"):
        ic.predictive(ic.load(FOLDER / "1-regression.nc"))


def test_every_format_version_has_a_fit_of_every_case():
    assert {file.stem for file in FILES} == {f"{version + 1}-{name}" for version in range(VERSION) for name in CASES}
