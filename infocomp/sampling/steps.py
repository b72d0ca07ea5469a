"""Sample a target with PyMC's own step methods: NUTS or slice sampling for reals, Gibbs or Metropolis for integers."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from infocomp.protocol import Run
from infocomp.sampling.target import Sample, Target


def sample(target: Target, beta: float, start: np.ndarray, run: Run) -> Sample:
    """Draw from a stand-in model with flat variables of the right kinds and the target as its one Potential."""
    target = target.with_c(0.0)
    graph, terms = target.graph, target.graph.terms
    log_prior = sum(graph.logp[t].sum() for t in [*terms.model.free_RVs, *terms.prior_potentials])
    (density,) = graph.centred([log_prior + beta * sum(graph.weighted(t) for t in terms.tempered)])
    levels = dict(zip(target.discrete, target.levels, strict=True))
    with pm.Model() as model:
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
            cores=run.cores,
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
    return Sample(
        target, beta, target.evaluate(draws.reshape(run.size, -1).astype(float)), run.chains, "pymc", statistics
    )
