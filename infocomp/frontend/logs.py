"""Keep logarithms exact where a probability rounds to 0 or 1, as it mostly does under Beta(0.01, 0.01)."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.graph.rewriting.basic import SequentialGraphRewriter, in2out, node_rewriter
from pytensor.tensor.basic import get_underlying_scalar_constant_value
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

# These only move or repeat the entries of their first input.
_REARRANGING = (DimShuffle, Reshape, SpecifyShape, Subtensor, AdvancedSubtensor)


def _is(variable: Any, kind: Any) -> bool:
    return bool(variable.owner) and isinstance(getattr(variable.owner.op, "scalar_op", None), kind)


def _log_odds(p: Any) -> Any:
    """x if p is sigmoid(x), rearranged or taken from 1; otherwise None."""
    if _is(p, scalar.Sigmoid):
        return p.owner.inputs[0]
    if _is(p, scalar.Identity):
        return _log_odds(p.owner.inputs[0])
    if p.owner and isinstance(p.owner.op, _REARRANGING) and (x := _log_odds(p.owner.inputs[0])) is not None:
        return p.owner.op(x, *p.owner.inputs[1:])
    if _is(p, scalar.Sub) and (x := _log_odds(p.owner.inputs[1])) is not None and x.broadcastable == p.broadcastable:
        return -x if _is_one(p.owner.inputs[0]) else None
    return None


@node_rewriter([Elemwise])
def _log_of_sigmoid(fgraph: Any, node: Any) -> list[Any] | None:
    result, argument = node.outputs[0], node.inputs[0]
    if _is(result, scalar.Log) and (x := _log_odds(argument)) is not None:
        return [-pt.softplus(-x).astype(result.dtype)]
    if _is(result, scalar.Log1p) and _is(argument, scalar.Neg):
        x = _log_odds(argument.owner.inputs[0])
        return None if x is None else [-pt.softplus(x).astype(result.dtype)]
    return None


def _is_one(variable: Any) -> bool:
    value = get_underlying_scalar_constant_value(variable, raise_not_constant=False)
    return isinstance(value, np.ndarray | np.number) and bool(value == 1)


@node_rewriter([Elemwise])
def _bernoulli(fgraph: Any, node: Any) -> list[Any] | None:
    """Its log density takes one logarithm and not two, and a sigmoid needs no check that it is at most 1."""
    result, found = node.outputs[0], None
    if _is(result, scalar.LE) and _is(p := node.inputs[0], scalar.Sigmoid) and _is_one(node.inputs[1]):
        found = pt.ones_like(p, dtype="bool")
    if _is(result, scalar.Switch) and all(_is(branch, scalar.Log) for branch in node.inputs[1:]):
        outcome, (p,), (q,) = node.inputs[0], node.inputs[1].owner.inputs, node.inputs[2].owner.inputs
        complementary = _is(q, scalar.Sub) and _is_one(q.owner.inputs[0]) and q.owner.inputs[1] is p
        if complementary and (x := _log_odds(p)) is not None:
            found = -pt.softplus(pt.switch(outcome, -1.0, 1.0) * x).astype(result.dtype)
    return [found] if found is not None and found.broadcastable == result.broadcastable else None


# PyTensor has a rewrite like the second, but misses ln(1 − p) once its own simplifications have changed that form.
exact_logs = SequentialGraphRewriter(in2out(_bernoulli), in2out(_log_of_sigmoid))


def _log_gamma(shape: Any, like: Any) -> Any:
    """ln of gamma draws: G(a) is G(a + 1) · U^(1/a), whose logarithm cannot underflow."""
    shape = pt.broadcast_to(shape, like.shape)
    return pt.log(pm.Gamma.dist(shape + 1, 1.0)) - pm.Exponential.dist(1.0, size=like.shape) / shape


def _centred_logs(like: Any, concentration: Any) -> Any:
    logs = _log_gamma(concentration, like)
    return (logs - logs.mean(axis=-1, keepdims=True))[..., :-1]


# By distribution and transform: a draw on the unconstrained scale, from an example and the op's parameters.
_UNCONSTRAINED_DRAWS: dict[tuple[str, str], Any] = {
    ("GammaRV", "log"): lambda like, shape, scale: pt.log(scale) + _log_gamma(shape, like),
    ("InvGammaRV", "log"): lambda like, shape, scale: pt.log(scale) - _log_gamma(shape, like),
    ("BetaRV", "logodds"): lambda like, a, b: _log_gamma(a, like) - _log_gamma(b, like),
    ("DirichletRV", "simplex"): _centred_logs,
}


class _DrawingTransform:
    """A transform whose `forward` draws afresh, and takes only the shape of the value that it is given."""

    def __init__(self, transform: Any, draw: Any) -> None:
        self.backward, self._draw = transform.backward, draw

    def forward(self, value: Any, rng: Any, size: Any, *parameters: Any) -> Any:
        return self._draw(value, *parameters)


def for_drawing(rv: Any, transform: Any) -> Any:
    """The variable's transform, or a stand-in if its draws could round to the end of their range."""
    draw = _UNCONSTRAINED_DRAWS.get((type(rv.owner.op).__name__, getattr(transform, "name", "")))
    return _DrawingTransform(transform, draw) if draw else transform
