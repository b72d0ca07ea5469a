"""The ρ-divergence between laws: by formula, else by a sum or adaptive quadrature, else by Monte Carlo."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from infocomp.laws.base import Law
from infocomp.laws.closed_forms import closed_form, integrand, log_form, over_rho
from infocomp.laws.families import Family
from infocomp.laws.markov import MarkovSource
from infocomp.laws.mixture import Mixture
from infocomp.laws.rows import settled_rows
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import log, logsumexp
from infocomp.numerics.threads import threaded

_NODES, _WEIGHTS = legendre.leggauss(12)
# The two highest Legendre coefficients of a panel show how far it is from resolved.
_ROUGHNESS = (legendre.legvander(_NODES, 11)[:, -2:] * _WEIGHTS[:, None] * [10.5, 11.5]).T
MAX_PANELS = 20_000


@dataclass(frozen=True)
class Divergence:
    """D̄_ρ over a batch, with an estimate of the numerical error of D_ρ and the way that it was found."""

    log_form: np.ndarray
    error: np.ndarray
    method: str
    rho: float

    @property
    def value(self) -> np.ndarray:
        """D_ρ."""
        return -over_rho(np.expm1, -self.log_form, self.rho * (1 - self.rho))


def _log_density(law: Law, x: np.ndarray) -> np.ndarray:
    """At each of the points `x`, along a first axis."""
    values = law.log_density(x.reshape(-1, *[1] * len(law.shape))).reshape(x.size, -1)
    values = np.where(values < np.inf, values, -np.inf)
    if law.periodic:
        low, high = (np.ravel(end) for end in law.support())
        return np.where((x.reshape(-1, 1) < low) | (x.reshape(-1, 1) > high), -np.inf, values)
    if isinstance(law, Family) and law.name and np.isneginf(values).any():
        # Inside a standard family's support, −∞ is underflow. Left so, it would make a finite KL infinite.
        low, high = (np.ravel(end) for end in law.support())
        inside = (x.reshape(-1, 1) > low) & (x.reshape(-1, 1) < high) & (np.isinf(low) | np.isinf(high))
        return np.where(np.isneginf(values) & inside, -1000.0, values)
    return values


def _terms(q: Law, p: Law, x: np.ndarray, rho: float) -> tuple[np.ndarray, np.ndarray]:
    """At the points x: the integrand of D_ρ and both densities, and the logarithm of the affinity's integrand."""
    log_q, log_p = _log_density(q, x), _log_density(p, x)
    values = np.stack(np.broadcast_arrays(integrand(log_q, log_p, rho), np.exp(log_q), np.exp(log_p)))
    return values, (1 - rho) * log_q + rho * log_p if rho else np.zeros_like(values[0])


def _with_tails(parts: np.ndarray, rho: float) -> np.ndarray:
    """The sum over panels whose widths grow geometrically at both ends. A KL whose tail does not decay is ∞."""
    total = parts.sum(axis=0)
    if not rho and len(parts) > 4:
        for last, before in ((parts[0], parts[1]), (parts[-1], parts[-2])):
            decay = np.divide(last, before, out=np.zeros_like(last), where=(before > 0) & (last > 1e-14 * total))
            total = np.where(np.isfinite(total) & (decay < 0.99), total + last * decay / (1 - decay), np.inf)
    return total


def _needed(q: Law, p: Law, x: np.ndarray, rho: float, reach: np.ndarray) -> np.ndarray:
    """As much of `reach` as either law has mass at `x`. Near ρ = 0 the logarithm can outweigh any decay."""
    if rho < 0.01 or reach.size <= 2:
        return reach
    heights = np.maximum(_log_density(q, x).max(axis=1), _log_density(p, x).max(axis=1))
    return reach[: np.flatnonzero(np.r_[True, heights + np.log(reach) > -50])[-1] + 1]


def _quadrature(q: Law, p: Law, rho: float, fine: bool) -> tuple[np.ndarray, np.ndarray]:
    """One adaptive grid for a whole batch; a panel is halved while any member finds it rough."""
    tolerance = 1e-11 if fine else 1e-5
    marks = np.unique(np.r_[q.landmarks(fine), p.landmarks(fine)])
    marks = marks[np.abs(marks) < 1e250]
    reach = (marks[-1] - marks[0]) * 16.0 ** np.arange(-1, 25 if fine or not rho else 1)
    edges = np.unique(
        np.r_[
            marks[0] - _needed(q, p, marks[0] - reach, rho, reach),
            marks,
            marks[-1] + _needed(q, p, marks[-1] + reach, rho, reach),
        ]
    )
    left, right, home = edges[:-1], edges[1:], np.arange(len(edges) - 1)
    members = int(np.prod(np.broadcast_shapes(q.shape, p.shape)))
    parts = np.zeros((len(home), members))
    masses = np.zeros((2, members))
    error = 0.0
    log_affinity = np.full(members, -np.inf)
    used = 0
    for depth in range(60 if fine else 12):
        rough = np.zeros(left.size, dtype=bool)
        for rows in blocks(left.size, members * _NODES.size, 1 << 16):
            half = (right[rows] - left[rows])[:, None] / 2
            values, affinity = _terms(q, p, (left[rows, None] + half * (1 + _NODES)).ravel(), rho)
            values = values.reshape(3, len(half), _NODES.size, members)
            sums = _WEIGHTS @ values * half
            affinity = affinity.reshape(values.shape[1:]) + log(half * _WEIGHTS)[..., None]
            local = logsumexp(affinity, axis=1)
            tail = np.nan_to_num(np.abs(_ROUGHNESS @ values).sum(axis=2) * half, nan=0.0, posinf=0.0)
            misfit = tail * np.minimum(1, 10 * np.sqrt(tail / (sums + 1e-300)))
            rough[rows] = (misfit > tolerance * np.maximum(sums, 0.01)).any(axis=(0, 2))
            if rho and fine:
                # Between far-apart laws the affinity is a narrow peak, which the terms above do not show.
                best, top = np.maximum(log_affinity, local.max(axis=0)), affinity.max(axis=1)
                spread = top - np.where(np.isfinite(affinity), affinity, top[:, None]).min(axis=1)
                shape = np.exp(affinity - top[:, None]) / _WEIGHTS[:, None]
                unresolved = np.abs(_ROUGHNESS @ shape).sum(axis=1) * np.exp(top - best) > 1e-6
                rough[rows] |= ((best < -0.5) & (unresolved | ((spread > 30) & (top + spread / 4 > best)))).any(axis=1)
            rough[rows] &= (
                (depth < (59 if fine else 11)) & (used < MAX_PANELS) & (half[:, 0] > 4 * np.spacing(np.abs(left[rows])))
            )
            done = ~rough[rows]
            np.add.at(parts, home[rows][done], sums[0, done])
            masses += sums[1:, done].sum(axis=1)
            error += misfit[0, done].sum(axis=0)
            log_affinity = np.logaddexp(log_affinity, logsumexp(np.where(done[:, None], local, -np.inf), axis=0))
        used += 2 * rough.sum()
        if not rough.any():
            break
        middle = (left[rough] + right[rough]) / 2
        left = np.r_[left[rough], middle]
        right = np.r_[middle, right[rough]]
        home = np.tile(home[rough], 2)
    # Mass that the grid has missed lies far out or in a sliver, where the other law has next to none.
    missed = np.where((1 - masses > 1e-12) & (1 - masses < 1e-2), 1 - masses, 0.0)
    total = _with_tails(parts, rho) + missed[1] / (1 - rho) + (missed[0] if rho >= 0.1 else 0.0) / max(rho, 0.1)
    return log_form(total, log_affinity, rho), error + 2 * np.abs(1 - masses).sum(axis=0)


def _sum(q: Law, p: Law, rho: float, fine: bool) -> tuple[np.ndarray, np.ndarray]:
    """A sum over the integers. Stretches too long to list are thinned, as in the trapezoid rule."""
    marks = np.unique(np.r_[q.landmarks(fine), p.landmarks(fine)])
    marks = np.round(marks[np.isfinite(marks)])
    steps = 2.0 ** np.arange(51)
    sides = []
    for outward in (marks[0] - steps, marks[-1] + steps):
        values = _terms(q, p, outward, rho)[0].max(axis=(0, 2)) * steps
        sides.append(outward[: np.flatnonzero(np.r_[1, values > (1e-18 if fine else 1e-9)])[-1] + 2])
    # Long gaps are cut ever finer towards both ends, where the mass is.
    gaps = np.flatnonzero(np.diff(marks) > 256)
    inner = np.r_[marks[gaps, None] + steps[8:], marks[gaps + 1, None] - steps[8:]].clip(marks[0], marks[-1])
    edges = np.unique(np.r_[sides[0], marks, inner.ravel(), sides[1]])
    members = int(np.prod(np.broadcast_shapes(q.shape, p.shape)))
    parts = np.zeros((len(edges) - 1, members))
    masses = np.zeros((2, members))
    log_affinity = np.full(members, -np.inf)
    for i, (a, b) in enumerate(itertools.pairwise(edges)):
        x = np.unique(np.round(np.linspace(a, b, int(min(b - a, 20_000 if fine else 256)) + 1)))
        weights = (np.r_[np.diff(x), 0] + np.r_[0, np.diff(x)]) / 2
        for rows in blocks(x.size, members, 1 << 18):
            values, affinity = _terms(q, p, x[rows], rho)
            sums = (values * weights[rows, None]).sum(axis=1)
            parts[i] += sums[0]
            masses += sums[1:]
            log_affinity = np.logaddexp(log_affinity, logsumexp(affinity + np.log(weights[rows])[:, None], axis=0))
    total = _with_tails(parts, rho) if max(map(len, sides)) == len(steps) else parts.sum(axis=0)
    return log_form(total, log_affinity, rho), 2 * np.abs(1 - masses).sum(axis=0)


def _monte_carlo(q: Law, p: Law, rho: float, rng: np.random.Generator) -> Divergence:
    """Average (p/q)^ρ over draws of one law: of q if ρ ≤ ½, which keeps the variance finite, or if q mixes p."""
    shape = np.broadcast_shapes(q.shape, p.shape)
    draws = int(np.clip(2e7 // (np.prod(shape) * max(q.cost, p.cost)), 32, 200_000))
    if rho > 0.5 and not (isinstance(q, Mixture) and len(q.shape) < len(p.shape) and rho < 1):
        q, p, rho = p, q, 1 - rho
    sums = np.zeros((5, *shape))
    for rows in blocks(draws, int(np.prod(shape)), 1 << 20):
        count = rows.stop - rows.start
        x = q.draw((count,), rng).reshape(count, *[1] * (len(shape) - len(q.shape)), *q.shape, *q.event_shape)
        ratio = p.log_density(x) - q.log_density(x)
        terms, excess = -over_rho(np.expm1, ratio, rho) / (1 - rho), np.expm1(ratio) / (1 - rho)
        sums += np.stack([terms, terms**2, terms + excess, (terms + excess) ** 2, excess]).sum(axis=1)
    plain, plain_square, tight, tight_square, excess = sums / draws
    plain_error, tight_error = (
        np.sqrt(np.maximum(b - a * a, 0) / draws) for a, b in ((plain, plain_square), (tight, tight_square))
    )
    # p/q − 1 has mean zero if p has no mass outside q. Where the draws bear that out, adding it cuts the noise.
    inside = abs(np.mean(excess)) < 4 * np.mean(plain_error + tight_error) / np.sqrt(np.prod(q.shape))
    value, error = (
        (tight, tight_error) if inside and np.mean(tight_error) < np.mean(plain_error) else (plain, plain_error)
    )
    value = np.maximum(value, 0.0)
    return Divergence(log_form(value, log(np.maximum(1 - rho * (1 - rho) * value, 0)), rho), error, "Monte Carlo", rho)


def _row(law: Law, row: tuple[int, ...], leading: int) -> Law:
    """The law at one row of a broadcast batch, keeping `leading` first axes."""
    shape = law.shape[leading:]
    index = tuple(i % length for i, length in zip(row[len(row) - len(shape) :], shape, strict=True))
    return law[(slice(None),) * leading + index] if index else law


def divergence(q: Law, p: Law, rho: float, rng: np.random.Generator, *, fine: bool = True) -> Divergence:
    """D_ρ(q‖p). The batch of p may have one more leading axis than that of q; `fine` asks for full precision."""
    if q.discrete != p.discrete or q.event_shape != p.event_shape:
        raise ValueError("The two distributions must both be densities or both be masses, on the same space.")
    if hasattr(q, "alphabet") and hasattr(p, "alphabet") and q.alphabet != p.alphabet:
        raise ValueError("The two distributions have different alphabets. Give both classes the same alphabet=.")
    if q.names != p.names and sorted(q.names) == sorted(p.names):
        raise ValueError(f"The two distributions order their columns differently: {q.names} and {p.names}.")
    try:
        shape = np.broadcast_shapes(q.shape, p.shape)
    except ValueError:
        raise ValueError(f"The two distributions have {q.shape} and {p.shape} rows, which do not match.") from None
    # D_ρ(q‖p) = D_(1−ρ)(p‖q), so the formulas need only ρ ≤ ½.
    flip, small = rho > 0.5, min(rho, 1 - rho)
    with np.errstate(all="ignore"):
        if isinstance(q, MarkovSource):
            return Divergence(q.divergence(p, rho), np.zeros(shape), "closed form", rho)
        if (exact := closed_form(*((p, q) if flip else (q, p)), small)) is not None:
            return Divergence(exact, np.zeros(shape), "closed form", rho)
        if not (q.integrable and p.integrable):
            return _monte_carlo(q, p, rho, rng)

        def integrate(one: Law, many: Law, fine: bool) -> np.ndarray:
            return np.array((_sum if q.discrete else _quadrature)(*((many, one) if flip else (one, many)), small, fine))

        # Each row of q shares one grid with all the members of p along p's extra leading axis, if it has one.
        extra = min(len(shape) - len(q.shape), 1)
        out = np.full((2, *shape), np.nan)
        if not fine and len(shape) == 1 and q.shape == p.shape and not (q.periodic or p.periodic):
            out = settled_rows(*((p, q) if flip else (q, p)), small)

        @np.errstate(all="ignore")
        def fill(row: tuple[int, ...]) -> None:
            one, many = _row(q, row, 0), _row(p, row, extra)
            found = np.concatenate(
                [integrate(one, many[part], fine) for part in blocks(many.shape[0], 1, 64 if fine else 4096)]
                if many.shape
                else [integrate(one, many, fine)],
                axis=1,
            )
            # A member too narrow for the shared grid gets a grid of its own.
            for i in np.flatnonzero(found[1] > (1e-8 if fine else 1e-3)) if len(many.shape) == 1 else ():
                found[:, i] = integrate(one, many[i], True)[:, 0]
            # A coarse grid resolves neither a pole nor the thin overlap of far-apart laws.
            if not (fine or many.shape or (found[1, 0] < 1e-6 and found[0, 0] * small < 1)):
                found = integrate(one, many, True)
            out[np.index_exp[:, ...] + row] = found.reshape(2, *many.shape)

        threaded(fill, (row for row in np.ndindex(shape[extra:]) if extra or np.isnan(out[0][row])))
    return Divergence(out[0], out[1], "sum" if q.discrete else "quadrature", rho)
