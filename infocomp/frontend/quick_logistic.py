"""Put the vectorisable softplus and sigmoid of `numerics.series` into graphs that are about to be compiled."""

import inspect
from hashlib import sha256
from typing import Any

from pytensor import scalar
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor.elemwise import Elemwise

from infocomp.numerics import series


class QuickSoftplus(scalar.Softplus):
    compiled = staticmethod(series.softplus)


class QuickSigmoid(scalar.Sigmoid):
    compiled = staticmethod(series.sigmoid)


_QUICK = {scalar.Softplus: QuickSoftplus(), scalar.Sigmoid: QuickSigmoid()}


@register_funcify_and_cache_key(QuickSoftplus)
@register_funcify_and_cache_key(QuickSigmoid)
def _compiled(op: Any, **_: Any) -> tuple[Any, str]:
    return op.compiled, sha256(f"{type(op)}{inspect.getsource(series)}".encode()).hexdigest()


@node_rewriter([Elemwise])
def _swap(fgraph: Any, node: Any) -> list[Any] | None:
    quick = _QUICK.get(type(node.op.scalar_op))
    return [Elemwise(quick)(*node.inputs)] if quick and node.inputs[0].dtype == "float64" else None


quick_logistic = in2out(_swap, name="quick_logistic")
