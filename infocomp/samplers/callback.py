"""Run nutpie on a `Target`, through one callback that serves every model.

The callback also applies the frame that NUTS moves in: x = origin + root·z, behind a funnel if there is one.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
import nutpie
import pyarrow
from numba import types
from numba.extending import intrinsic

from infocomp import checks
from infocomp.numerics.warps import Funnel
from infocomp.samplers.native import call
from infocomp.samplers.target import Target

# All that the callback is told. An array is given by its address.
_ARRAYS = ("w", "origin", "free", "root", "trend", "growth")
_HEADER = np.dtype(
    [(name, np.int64) for name in (*_ARRAYS, "function", "w_size", "x_size", "dense", "axis")]
    + [(name, np.float64) for name in ("beta", "loc", "scale")]
)
# The callback's return values. nutpie takes both failures as divergences.
_FINE, _RAISED, _NOT_FINITE = 0, 1, 4
# nutpie refuses to start where a gradient is zero. A leapfrog step stays valid under any gradient.
_PLATEAU_SLOPE = 1e-4
# nutpie's names for its statistics, and ArviZ's.
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "energy_error": "energy_error",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}


@intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


def _log_density(size: Any, z: Any, gradient: Any, value: Any, user_data: Any) -> int:
    """The tempered log density at z, and its gradient. The funnel's formulas are those of `Funnel`, for one point."""
    header = numba.carray(user_data, 1, _HEADER)[0]
    k, d, beta, dense, axis = np.int64(size), header.x_size, header.beta, header.dense, header.axis
    w = numba.carray(_pointer(header.w), header.w_size, np.float64)
    origin = numba.carray(_pointer(header.origin), d, np.float64)
    free = numba.carray(_pointer(header.free), k, np.int64)
    root = numba.carray(_pointer(header.root), k * k if dense else k, np.float64)
    trend = numba.carray(_pointer(header.trend), (3, k), np.float64)
    growth = numba.carray(_pointer(header.growth), k, np.float64)
    x, work = np.empty(d), np.empty((2, k))
    for j in range(d):
        x[j] = origin[j]
    for j in range(k):
        shift = 0.0 if dense else root[j] * z[j]
        for i in range(k if dense else 0):
            shift += root[j * k + i] * z[i]
        x[free[j]] += shift
    h = (x[free[axis]] - header.loc) / header.scale
    warped, spread, drift, total_growth = k if axis >= 0 else 0, work[0], work[1], 0.0
    for j in range(warped):
        spread[j] = np.exp(h * growth[j])
        stray = x[free[j]] * spread[j]
        x[free[j]] = trend[0, j] + h * (trend[1, j] + h * trend[2, j]) + stray
        drift[j] = trend[1, j] + 2 * h * trend[2, j] + stray * growth[j]
        total_growth += growth[j]
    head = call(header.function, x, w)[0]
    if not head.size:
        return _RAISED
    value[0] = head[0] + beta * head[1] + h * total_growth
    score, pull = x, total_growth
    for j in range(k):
        score[j], gradient[j] = head[2 + free[j]] + beta * head[2 + d + free[j]], 0.0
    for j in range(warped):
        pull += score[j] * drift[j]
        score[j] *= spread[j]
    score[axis] += pull / header.scale
    total = value[0]
    for j in range(k):
        total += score[j]
        for i in range(k if dense else 0):
            gradient[i] += root[j * k + i] * score[j]
        if not dense:
            gradient[j] = root[j] * score[j]
    for j in range(k):
        gradient[j] = gradient[j] or _PLATEAU_SLOPE
    return _FINE if np.isfinite(total) else _NOT_FINITE


def _copy(size: Any, expanded: Any, z: Any, out: Any, user_data: Any) -> int:
    for j in range(size):
        out[j] = z[j]
    return _FINE


@cache
def _callbacks() -> tuple[Any, Any]:
    size, doubles = types.uint64, types.CPointer(types.float64)
    return (
        numba.cfunc(types.int64(size, *[doubles] * 3, types.voidptr), cache=True, fastmath={"reassoc"})(_log_density),
        numba.cfunc(types.int64(size, size, doubles, doubles, types.voidptr), cache=True)(_copy),
    )


def run_nutpie(
    target: Target,
    beta: float,
    origin: np.ndarray,
    root: np.ndarray,
    funnel: Funnel | None,
    starts: np.ndarray,
    **settings: Any,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Draws of z and their statistics, one chain after another. Each chain starts at a random row of `starts`."""
    k, (log_density, copy) = target.free.size, _callbacks()
    funnel = funnel or Funnel(-1, 0.0, 1.0, np.zeros((3, k)), np.zeros(k))
    given = {"w": target.w, "origin": origin, "root": root, "trend": funnel.trend, "growth": funnel.growth}
    arrays = {name: np.ascontiguousarray(values, float) for name, values in given.items()}
    arrays["free"] = np.ascontiguousarray(target.free, np.int64)
    fields: dict[str, Any] = {name: values.ctypes.data for name, values in arrays.items()}
    fields |= {"function": target.native.address, "w_size": target.w.size, "x_size": origin.size, "beta": beta}
    fields |= {"dense": root.ndim == 2, "axis": funnel.axis, "loc": funnel.loc, "scale": funnel.scale}
    with checks.borrowed("nutpie", "the fields of its model object"):
        compiled = nutpie.compile_pymc.CompiledPyMCModel(
            dims={},
            compiled_logp_func=log_density,
            compiled_expand_func=copy,
            initial_point_func=lambda seed: starts[seed % len(starts)].copy(),
            shared_data={"kept alive while nutpie runs": (target, arrays)},
            shared_var_keys={},
            user_data=np.array([tuple(fields[name] for name in _HEADER.names or ())], _HEADER),
            n_expanded=k,
            shape_info=(["z"], [slice(0, k)], [(k,)]),
            logp_func=None,
            expand_func=None,
            _n_dim=k,
            _shapes={"z": (k,)},
            _coords={},
        )
    # A blocking call would swallow Ctrl-C and return part of the chains as if they were whole.
    sampler = nutpie.sample(compiled, blocking=False, return_raw_trace=True, progress_bar=False, **settings)
    try:
        trace = sampler.wait()
    except KeyboardInterrupt:
        sampler.cancel()
        raise

    def column(batches: Any, name: str) -> Any:
        return pyarrow.concat_arrays([pyarrow.array(b.column(name))[-settings["draws"] :] for b in batches])

    with checks.borrowed("nutpie", "the columns of its raw trace"):
        draws, statistics = trace.get_arrow_trace()
        named = {new: column(statistics, old).to_numpy(zero_copy_only=False) for old, new in _STATISTICS.items()}
        return column(draws, "z").flatten().to_numpy().reshape(-1, k), named
