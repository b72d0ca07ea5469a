"""Turn a model's graph into a `Target`, which can be compiled, and can fall back on PyMC's own step methods."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.mode import get_mode
from pytensor.graph import graph_replace
from pytensor.tensor.random.basic import BernoulliRV, CategoricalRV

from infocomp import checks
from infocomp.core.run import Run
from infocomp.frontend.batches.evaluator import Batched, BatchedDensity, simplified
from infocomp.frontend.batches.program import Unbatchable
from infocomp.frontend.graph import Graph
from infocomp.frontend.operations import is_black_box, nodes_behind
from infocomp.frontend.quick_logistic import quick_logistic
from infocomp.numerics import threads
from infocomp.samplers.native import NUMERICAL, Native
from infocomp.samplers.target import Sample, Target

# How PyTensor says that an operation will run in Python.
OBJECT_MODE = "Numba will use object mode"
# The swap comes after the rewrites that know these operations, and before loops are fused.
MODE = get_mode("NUMBA").register((quick_logistic, 40))


def compile_native(graph: Graph, outputs: Sequence[Any], x: np.ndarray, w: np.ndarray) -> Native:
    """Two vectors as a function of x and w, with an example of each."""
    with graph.terms.model, warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("ignore", "Cannot cache compiled function")
        warnings.filterwarnings("always", OBJECT_MODE)
        function = pm.compile([graph.x, graph.w], list(outputs), mode=MODE, on_unused_input="ignore")
        if function.get_shared():
            raise ValueError("The model's log density or a Deterministic draws random numbers of its own.")
        with checks.borrowed("pytensor", "the Numba function inside a compiled function"):
            jitted = function.vm.jit_fn
        object_mode = any(str(warning.message).startswith(OBJECT_MODE) for warning in caught)
        foreign = any(is_black_box(node.op) for node in nodes_behind(outputs))
        # Whatever a user's own code raises is reported.
        tolerated = () if foreign else NUMERICAL
        native = Native(jitted, x, w, foreign or object_mode, tolerated)
    for warning in caught:
        warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
    native.allowed = partial(_prior_allows, graph)
    return native


def _prior_allows(graph: Graph, x: np.ndarray) -> bool:
    """If the prior itself raises an exception, that is the model's fault too."""
    with suppress(Exception):
        return graph.excluded_by(x[: graph.origin.size]) is None
    return True


def function_of(graph: Graph, output: Any, x: np.ndarray, w: np.ndarray) -> Batched | Native:
    """One vector as a function of x and w. It is compiled only if NumPy cannot do the work."""
    try:
        return Batched((graph.x, graph.w), simplified([output])[0], x, w)
    except Unbatchable:
        return compile_native(graph, [output, pt.zeros(1, dtype="float64")], x, w)


def _batched(graph: Graph, outputs: Sequence[Any], w: np.ndarray) -> BatchedDensity | None:
    with suppress(Unbatchable):
        return BatchedDensity((graph.x, graph.w), simplified(outputs), graph.origin, w)
    return None


def compile_target(graph: Graph, prior: Sequence[Any], tempered: Sequence[Any], w: np.ndarray) -> Target:
    """Some of the model's terms, over the free variables among `prior`."""
    model, (outputs, differentiable) = graph.terms.model, graph.density(prior, tempered)
    counted = [rv for rv in model.free_RVs if rv in prior and not rv.dtype.startswith("float")]
    levels, discrete = np.zeros(graph.origin.size, dtype=np.int64), graph.coordinates(counted)
    for rv in counted:
        if isinstance(rv.owner.op, BernoulliRV):
            levels[graph.coordinates([rv])] = 2
        elif isinstance(rv.owner.op, CategoricalRV):
            levels[graph.coordinates([rv])] = graph.shapes(model.replace_rvs_by_values([rv.owner.inputs[-1]]))[0][-1]
    compiled = cache(partial(compile_native, graph, outputs[:2], graph.origin, w))
    batched = _batched(graph, outputs, w) if differentiable and not counted else None

    @cache
    def for_few_rows() -> Native:
        head = graph.density(prior, tempered, few_rows=True)[0][0]
        return compile_native(graph, [head, pt.zeros(1, dtype="float64")], graph.origin, w)

    return Target(
        density=batched if batched and not batched.slow_gradients else compiled(),
        w=w,
        n=graph.n,
        origin=graph.origin,
        names=[slot.name for slot in graph.layout for _ in range(slot.size)],
        free=np.setdiff1d(graph.coordinates(prior), discrete),
        hierarchical=graph.hierarchical,
        discrete=discrete,
        levels=levels[discrete],
        transformed=graph.coordinates([rv for rv in model.free_RVs if model.rvs_to_transforms[rv]]),
        differentiable=differentiable,
        smooth=differentiable and graph.smooth,
        failing=graph.failing,
        step_methods=partial(_step_methods, graph),
        compile=compiled,
        uncompiled=batched,
        compile_for_few_rows=for_few_rows if batched and list(tempered) == list(graph.terms.tempered) else None,
    )


def _step_methods(graph: Graph, target: Target, beta: float, start: np.ndarray, run: Run) -> Sample:
    """Draw from a stand-in model with flat variables of the right kinds and the target as its one Potential."""
    target, terms = target.non_centred(0.0), graph.terms
    log_prior = sum(graph.logp[t].sum() for t in terms.prior)
    (density,) = graph.centred([log_prior + beta * sum(graph.weighted(t) for t in terms.tempered)])
    levels = dict(zip(target.discrete, target.levels, strict=True))
    with pm.Model(model=None) as model:
        for slot in graph.layout:
            name, level = f"v{len(model.free_RVs)}", levels.get(slot.start)
            options = {"shape": slot.size, "initval": start[slot.span].astype(float if level is None else int)}
            if level is None:
                pm.Flat(name, **options)
            elif level:
                pm.Categorical(name, p=np.full(level, 1 / level), **options)
            else:
                pm.DiscreteUniform(name, -(2**31), 2**31, **options)
        x = pt.concatenate([rv.astype("float64") for rv in model.free_RVs])
        pm.Potential("target", graph_replace(density, {graph.x: x, graph.w: pt.constant(target.w)}, strict=False))
        trace = pm.sample(
            run.draws,
            tune=max(run.tune, 1000),
            chains=run.chains,
            cores=threads.cores(),
            random_seed=run.rng,
            progressbar=run.progressbar,
            quiet=not run.progressbar,
            nuts_sampler="pymc",
            compute_convergence_checks=False,
        )
    draws = np.concatenate([trace.posterior[rv.name].values for rv in model.free_RVs], axis=-1)
    if draws.shape[:2] != (run.chains, run.draws):
        raise KeyboardInterrupt
    statistics = {
        name: trace.sample_stats[name].values.ravel()
        for name in ("diverging", "energy", "step_size", "tree_depth")
        if name in trace.sample_stats and trace.sample_stats[name].ndim == 2
    }
    points = target.evaluate(draws.reshape(run.size, -1).astype(float))
    return Sample(target, beta, points, run.chains, "pymc", statistics)
