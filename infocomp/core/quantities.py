"""The terms of loss + λ·KL, each with its error and with what kind of number it is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from infocomp.core.doubts import Doubt, Kind

QUANTITIES = ("loss", "kl", "objective", "log_z")
EXACT, MONTE_CARLO, APPROXIMATION, BOUND = "exact", "Monte Carlo", "approximation", "bound"
# Noise alone can take an estimate of KL this many errors below 0, or else this many nats.
NEGATIVE_ERRORS, NEGATIVE_NATS = 5, 0.02


@dataclass(frozen=True)
class Quantity:
    """A number, its Monte Carlo error, what kind of number it is, and a bound on its error if known."""

    value: float
    mcse: float = 0.0
    kind: str = EXACT
    error_bound: float | None = None


UNDEFINED = Quantity(np.nan, np.nan, "undefined")


@dataclass(frozen=True)
class Complexity:
    """The terms of loss + λ·KL, with the reasons, if any, not to trust them."""

    lam: float
    loss: Quantity
    kl: Quantity
    objective: Quantity
    log_z: Quantity = UNDEFINED
    doubts: tuple[Doubt, ...] = ()

    @classmethod
    def exact(cls, lam: float, loss: float, kl: float, log_z: float | None = None) -> "Complexity":
        """From closed forms. `log_z` is given only for a Gibbs posterior."""
        kl = max(float(kl), 0.0)
        evidence = UNDEFINED if log_z is None else Quantity(float(log_z))
        return cls(lam, Quantity(float(loss)), Quantity(kl), Quantity(float(loss + lam * kl)), evidence)

    @classmethod
    def of_gibbs(cls, lam: float, mean_log_lik: float, log_z: float) -> "Complexity":
        """From the closed forms of a Gibbs posterior's mean log-likelihood and normaliser."""
        return cls.exact(lam, -mean_log_lik, mean_log_lik / lam - log_z, log_z)

    @classmethod
    def sampled(
        cls, lam: float, loss: tuple[float, float], log_z: tuple[float, float], doubts: Sequence[Doubt] = ()
    ) -> "Complexity":
        """From Monte Carlo estimates of a Gibbs posterior's loss and ln Z, each with its error."""
        # Jensen's inequality puts ln Z below −loss/λ, so an estimate past that line is moved onto it.
        evidence = float(np.minimum(log_z[0], -loss[0] / lam))
        # Both errors come from the same draws, so they are not added as if independent.
        a, b = loss[1] / lam, log_z[1]
        if not doubts and log_z[0] - evidence > max(NEGATIVE_ERRORS * (a + b), NEGATIVE_NATS):
            message = f"KL came out as {evidence - log_z[0]:.2g}, below 0, so the prior's mass is not what it seemed."
            doubts = [Doubt(Kind.IMPROPER_PRIOR, message)]
        return cls(
            lam,
            Quantity(*loss, MONTE_CARLO),
            Quantity(-loss[0] / lam - evidence, float(np.sqrt(a * a + b * b + a * b)), MONTE_CARLO),
            Quantity(-lam * evidence, lam * b, MONTE_CARLO),
            Quantity(evidence, b, MONTE_CARLO),
            tuple(doubts),
        )

    def labelled(self, kind: str) -> "Complexity":
        """The same numbers, called another kind."""
        cells = {
            name: replace(cell, kind=kind) for name in QUANTITIES if (cell := getattr(self, name)) is not UNDEFINED
        }
        return replace(self, **cells)

    @classmethod
    def unknown(cls, lam: float, doubts: Sequence[Doubt] = ()) -> "Complexity":
        """For draws whose numbers nobody needs."""
        return cls(lam, UNDEFINED, UNDEFINED, UNDEFINED, doubts=tuple(doubts))

    @classmethod
    def interrupted(cls, lam: float) -> "Complexity":
        return cls.unknown(lam, [Doubt(Kind.INTERRUPTED, "The run was interrupted before this λ was reached.")])


def weakest(kinds: Iterable[str]) -> str:
    """What a number is called that is made of numbers of these kinds."""
    present = set(kinds)
    return next((kind for kind in (APPROXIMATION, BOUND, MONTE_CARLO, EXACT) if kind in present), UNDEFINED.kind)
