"""Mend what PyMC leaves out of a distribution, where that changes ln Z or a predictive."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import CARRV
from pytensor.sparse import as_sparse_or_tensor_variable


def _car_parameters(rv: Any) -> list[Any]:
    """The mean, the dense adjacency matrix, α and τ."""
    mean, adjacency, alpha, tau, _ = rv.owner.op.dist_params(rv.owner)
    adjacency = pt.as_tensor(as_sparse_or_tensor_variable(adjacency))
    return [mean, adjacency.reshape(tuple(adjacency.shape)[-2:]), alpha.ravel()[0], tau.ravel()[0]]


def missing_constant(rv: Any) -> Any:
    """What to add to the log density of each observation, or None."""
    if not isinstance(rv.owner.op, CARRV):
        return None
    neighbours = _car_parameters(rv)[1].sum(axis=0)
    return pt.log(neighbours / (2 * np.pi)).sum() / 2


def drawn_as(rv: Any) -> Any:
    """The same distribution with draws that follow it. PyMC draws a CAR with the square of its covariance."""
    if not isinstance(rv.owner.op, CARRV):
        return rv
    mean, adjacency, alpha, tau = _car_parameters(rv)
    precision = tau * (pt.diag(adjacency.sum(axis=0)) - alpha * adjacency)
    return pm.MvNormal.dist(mean, tau=precision, size=rv.owner.op.size_param(rv.owner))


def circular_window(x: Any, softplus: Any = pt.softplus) -> Any:
    """ln of a window for an angle, which PyMC samples on the whole line. Its copies, 2π apart, sum to one."""
    return np.log1p(-np.exp(-4 * np.pi)) - softplus(-2 * (np.pi + x)) - softplus(-2 * (np.pi - x))
