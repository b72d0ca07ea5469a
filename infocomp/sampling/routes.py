"""Choose a sampler for one λ: NUTS with bridge sampling while that can be trusted, and SMC when it cannot."""

import numpy as np

from infocomp.checks import Unsupported
from infocomp.numerics.bridge import solve
from infocomp.numerics.control import control
from infocomp.numerics.gaussian import Gaussian
from infocomp.numerics.logspace import log_mean_exp
from infocomp.numerics.montecarlo import LEAST_DRAWS, mcse
from infocomp.numerics.pareto import tail_shape
from infocomp.protocol import Run
from infocomp.quantities import Complexity
from infocomp.sampling import nuts, smc, steps
from infocomp.sampling.prior import Prior, starting_points
from infocomp.sampling.scout import missed_modes
from infocomp.sampling.target import Sample, Target

# SMC starts by itself only while `smc_work` is below this, which is some minutes on two cores.
AUTOMATIC_SMC_LIMIT = 80_000
MISSED = "A search from the prior found a mode that holds posterior mass but almost none of the draws."


def smc_work(target: Target) -> float:
    """Operations a sweep, times the number of stages, up to a constant."""
    size = target.free.size + target.discrete.size
    return target.native.cost * (1 + target.discrete.size / 8) * np.sqrt(size)


def can_anneal(target: Target, prior: Prior, run: Run) -> bool:
    """Whether SMC is asked for, or may be used unasked."""
    if run.sampler == "smc" and prior.failure:
        raise Unsupported(f'sampler="smc" starts from draws of the prior. {prior.failure}')
    return run.sampler == "smc" or (
        run.sampler == "auto" and not prior.failure and smc_work(target) < AUTOMATIC_SMC_LIMIT
    )


def chains_first(target: Target, anneal: bool, run: Run) -> bool:
    """Whether to try Markov chains before SMC. For discrete variables they give no ln Z."""
    return run.sampler != "smc" and not (anneal and (target.discrete.size > 0 or not target.differentiable))


def scouted(sample: Sample, prior: Prior, starts: int | None = None) -> list[Gaussian]:
    """Look for mass that the sample missed, note it among the doubts, and return the modes found."""
    if prior.failure:
        return []
    modes = missed_modes(sample, prior.pool, starts or max(48, 20_000 // sample.target.native.cost))
    # The mean likelihood of prior draws is unbiased for Z, so it is seldom far above it.
    average = log_mean_exp(sample.beta * sample.target.place(prior.pool).log_lik)
    if modes or average + prior.log_mass[0] > sample.log_z[0] + 8:
        sample.doubts.append(MISSED)
    return modes


def finished(population: smc.Population, prior: Prior) -> Sample:
    """Turn an annealed population into a sample that covers every mode which scouting can find."""

    def finish(modes: list[Gaussian]) -> tuple[Sample, list[Gaussian]]:
        sample = smc.finish(population, modes)
        return sample, scouted(sample, prior)

    sample, modes = finish([])
    return finish(modes)[0] if modes else sample


def annealed(target: Target, prior: Prior, beta: float, run: Run) -> Sample:
    """SMC, once more with three times the particles if the first try is in doubt."""
    for factor in (1, 3):
        draws = prior.draw(factor * smc.population_size(run), run.rng)
        *_, population = smc.anneal(target, draws, [beta], run, prior.log_mass[0])
        sample = finished(population, prior)
        if not sample.doubts or smc_work(target) > AUTOMATIC_SMC_LIMIT / 4:
            break
    return sample


def by_chains(target: Target, prior: Prior, beta: float, run: Run) -> Sample:
    """NUTS, or PyMC's step methods where NUTS does not apply."""
    starts = starting_points(target, beta, run.rng, lambda: prior.pool)
    if run.sampler != "pymc" and target.differentiable and not target.discrete.size:
        sample = nuts.persist(nuts.cold(target, beta, starts, run), run)
    elif run.sampler == "nuts":
        raise Unsupported('sampler="nuts" needs continuous variables and a log density with a gradient.')
    else:
        sample = steps.sample(target, beta, starts[0], run)
        if target.discrete.size:
            sample.doubts = [*nuts.chain_doubts(sample), "PyMC's step methods give no ln Z for discrete variables."]
            return sample
        nuts.assess(sample, run)
    if not sample.doubts:
        scouted(sample, prior)
    return sample


def sample_posterior(target: Target, prior: Prior, beta: float, run: Run) -> Sample:
    """Draws and ln Z by the cheapest route that can be trusted."""
    anneal = can_anneal(target, prior, run)
    if chains_first(target, anneal, run):
        sample = by_chains(target, prior, beta, run)
        if not sample.doubts or not anneal:
            if sample.doubts and not prior.failure:
                sample.doubts.append('Try sampler="smc", more draws, or a higher target_accept.')
            return sample
    sample = annealed(target, prior, beta, run)
    if sample.doubts:
        sample.doubts.append("Try more draws, or reparametrise the model.")
    return sample


def control_of(sample: Sample) -> np.ndarray:
    """A zero-mean series that follows the log-likelihood; zeros where gradients cannot supply one."""
    target, points = sample.target, sample.points
    if sample.walls or not target.smooth or not target.free.size or len(points) < 4 * LEAST_DRAWS * sample.chains:
        return np.zeros(len(points))
    free = target.free
    return control(
        points.x[:, free], points.log_lik, points.slope[:, free], points.score(sample.beta)[:, free], sample.chains
    )


def evidence(sample: Sample, prior: Prior, run: Run) -> tuple[float, float]:
    """ln Z under the normalised prior, and its error."""
    (log_z, error), (log_mass, mass_error) = sample.log_z, prior.log_mass
    estimate = (log_z - log_mass, float(np.hypot(error, mass_error)))
    if sample.beta * sample.points.log_lik.mean() - estimate[0] < 0.1 and sample.beta < 0.1:
        # This close to the prior, the prior is the best proposal, and λ multiplies any error in the objective.
        draws = sample.target.place(prior.draw(2000, run.rng))
        near = solve(sample.beta * sample.points.log_lik, sample.beta * draws.log_lik, sample.chains)
        if near.mcse < estimate[1]:
            return near.log_z, near.mcse
    return estimate


def complexity(sample: Sample, prior: Prior, lam: float, run: Run) -> Complexity:
    """The sample's loss, KL and ln Z, with every doubt."""
    series = sample.points.log_lik - control_of(sample)
    error = mcse(series, sample.chains) + 1e-9 * abs(series.mean())
    doubts = [*filter(None, [prior.failure]), *sample.doubts]
    if not doubts and error > 0.05 * lam and tail_shape(-series) > 1:
        doubts.append("The loss has so heavy a tail under the posterior that its mean may not exist.")
    return Complexity.sampled(lam, (-float(series.mean()), error), evidence(sample, prior, run), doubts)
