"""Python inside a model, its exceptions, and the user's own objects."""

import multiprocessing
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph import Apply, Op
from scipy import stats

import infocomp as ic
from tests.truth import QUIET, assert_close

Y = np.random.default_rng(0).normal(1, 1, 10)
LOG_Z = stats.multivariate_normal(cov=np.eye(10) + 1).logpdf(Y)


class Identity(Op):
    """It keeps its argument between two steps, as a wrapper of a solver does, and can be told to fail."""

    def __init__(self, fails_above=np.inf):
        self.fails_above = fails_above

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        self.state = float(inputs[0])
        time.sleep(0)
        if self.state > self.fails_above:
            raise ZeroDivisionError("the solver gave up")
        outputs[0][0] = np.array(self.state)

    def pullback(self, inputs, outputs, cotangents):
        return cotangents


def through(op):
    with pm.Model() as model:
        pm.Normal("y", op(pm.Normal("mu")), observed=Y)
    return model


def test_a_python_op_runs_in_one_thread_at_a_time():
    fit = ic.gibbs(through(Identity()), cores=2, draws=500, **QUIET)
    assert_close(fit, "log_z", LOG_Z, 0.01)
    assert fit["posterior"]["mu"].std() == pytest.approx(11**-0.5, rel=0.12)


@pytest.mark.parametrize("sampler", ["auto", pytest.param("smc", marks=pytest.mark.slow)])
def test_its_exception_reaches_the_user(sampler):
    with pytest.raises(ZeroDivisionError, match="gave up"):
        ic.gibbs(through(Identity(1.2)), cores=2, sampler=sampler, **QUIET)


@pytest.mark.parametrize("last", [2, 3])
def test_an_index_past_the_end_is_an_error_only_where_the_prior_allows_it(last):
    means = np.array([0.0, 1.0, 2.0])
    with pm.Model() as model:
        pm.Normal("y", pt.constant(means)[pm.DiscreteUniform("k", 0, last)], observed=Y)
    if last == 2:
        log_z = np.log(np.mean([stats.norm(mean).pdf(Y).prod() for mean in means]))
        assert_close(ic.gibbs(model, **QUIET), "log_z", log_z, 0.03)
    else:
        with pytest.raises(IndexError):
            ic.gibbs(model, **QUIET)


@pytest.mark.slow
def test_pymcs_step_methods_leave_the_enclosing_model_alone():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=Y)
        fit = ic.gibbs(sampler="pymc", cores=1, **QUIET)
    assert list(model.named_vars) == ["mu", "y"]
    assert_close(fit, "log_z", LOG_Z, 0.01)


def made_in_a_function():
    lock = threading.Lock()  # noqa: F841  (a local that cannot be pickled)

    def doubled(x):
        return 2 * x

    frame = pd.DataFrame({"y": Y, "x": np.arange(10.0)})
    return bmb.Model("y ~ doubled(np.sqrt(x))", frame), frame


def test_a_bambi_model_made_in_a_function_can_be_pickled():
    import pickle

    model, frame = made_in_a_function()
    copy = pickle.loads(pickle.dumps(ic.compile(model, quiet=True))).source.given
    design = copy.conditional_parameters["mu"].design.common
    np.testing.assert_allclose(design.evaluate_new_data(frame[4:5]).design_matrix, [[1, 4]])


@pytest.mark.slow
def test_it_gives_the_same_on_an_executor():
    options = {"lam": [1, 2], "method": "coverage", "bootstraps": 20, "draws": 100, "cores": 1, **QUIET}
    model = made_in_a_function()[0]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool, warnings.catch_warnings(action="ignore"):
        there, here = (ic.select_lambda(model, executor=executor, **options) for executor in (pool, None))
    np.testing.assert_allclose(there["selection"]["criterion"], here["selection"]["criterion"])
