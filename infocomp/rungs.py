"""The rungs of a sampled path, as they are stored on it and read at any λ."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from infocomp.numerics.logspace import normalised, resample
from infocomp.numerics.multistate import Ladder
from infocomp.protocol import INTERRUPTED
from infocomp.quantities import Complexity


@dataclass(frozen=True)
class Rungs:
    """A ladder with each rung's doubts. Unless `normalised`, its ln Z is known only up to a constant."""

    ladder: Ladder
    doubts: list[str]
    normalised: bool

    def group(self) -> xr.Dataset:
        """The `rungs` group."""
        ladder, both = self.ladder, ("rung:", "sample:")
        variables = {
            "lam": ("rung:", 1 / ladder.beta),
            "log_z": ("rung:", ladder.log_z),
            "log_z_mcse": ("rung:", ladder.log_z_mcse),
            "reason": ("rung:", np.array(self.doubts)),
            "log_likelihood": (both, ladder.log_lik),
            "control": (both, ladder.control),
        }
        return xr.Dataset(variables, attrs={"chains": ladder.chains, "normalised": int(self.normalised)})

    @classmethod
    def read(cls, group: Any) -> "Rungs":
        """From the `rungs` group."""
        log_z, error, log_lik, control = (group[n].values for n in ("log_z", "log_z_mcse", "log_likelihood", "control"))
        ladder = Ladder(1 / group["lam"].values, log_z, error, log_lik, control, int(group.attrs["chains"]))
        return cls(ladder, [str(reason) for reason in group["reason"].values], bool(group.attrs["normalised"]))

    def complexity(self, lam: float) -> tuple[Complexity, float]:
        """The numbers at λ, and the effective number of draws behind them."""
        ladder = self.ladder
        if not ladder.beta.min() * (1 - 1e-9) <= 1 / lam <= ladder.beta.max() * (1 + 1e-9):
            return Complexity.missing(lam, INTERRUPTED), 0.0
        (mean, error), log_z, size = ladder.estimate(1 / lam)
        shares = np.exp(normalised(ladder.log_weights(1 / lam))).sum(axis=1)
        doubts = list(
            dict.fromkeys(doubt for doubt, share in zip(self.doubts, shares, strict=True) if doubt and share > 0.05)
        )
        if size < 50:
            doubts.append(f"Only {size:.0f} effective draws lie near λ = {lam:.3g}. Raise draws.")
        return Complexity.sampled(lam, (-mean, error), log_z if self.normalised else (np.nan, np.nan), doubts), size

    def resample(self, lam: float, rng: np.random.Generator) -> np.ndarray:
        """One rung's worth of indices into the pooled draws.

        The rungs are interleaved and their order in time is kept, so ArviZ's diagnostics see repeats and
        autocorrelation as they are.
        """
        weights = self.ladder.log_weights(1 / lam)
        draw, rung = np.divmod(resample(weights.T.ravel(), weights.shape[1], rng), len(weights))
        return rung * weights.shape[1] + draw
