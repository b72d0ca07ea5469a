"""What differs between a model written in PyMC and one that another library has built in it."""

from typing import Any

import cloudpickle
import numpy as np
import pymc as pm

from infocomp.core.arrays import Draws


class Source:
    """A PyMC model is used as it is."""

    prior_uses_data = ""
    # One per observation, if the model itself has any.
    weights: np.ndarray | None = None

    def __init__(self, model: pm.Model) -> None:
        self.model = self.given = model
        # Potentials whose role is known, and deterministics that are left out of the posterior.
        self.potentials: dict[str, str] = {}
        self.hidden: set[str] = set()
        # Variables whose draws `reported` may change.
        self.shifted: set[str] = set()
        # Deterministics that the user thinks of as parameters.
        self.coefficients: set[str] = set()

    def pickled(self) -> bytes:
        """The user's model, for another process."""
        return cloudpickle.dumps(self.given)

    def reported(self, draws: Draws) -> Draws:
        """The draws as the user's model names them."""
        return draws

    def behind(self, variables: list[Any]) -> list[Any]:
        """The variables that `reported` needs in order to give these."""
        return variables
