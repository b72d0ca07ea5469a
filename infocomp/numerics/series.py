"""exp and its relatives by plain arithmetic. Unlike calls of the C library, loops of these are vectorised."""

import numba

# Below this, exp is taken for 0.
UNDERFLOW = -700.0


@numba.njit(cache=True, inline="always")
def quick_exp(x: float) -> float:
    """exp(x) to 11 digits for |x| < 700, by its series at x/2048 and squaring. A loop of it vectorises."""
    r = x * (1 / 2048)
    high = 1 / 720 + r * (
        1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800 + r * (1 / 479001600)))))
    )
    power = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * high)))))
    for _ in range(11):
        power *= power
    return power


@numba.njit(cache=True, inline="always")
def _decay(x: float) -> float:
    """exp(−|x|)."""
    value = quick_exp(-abs(x))
    return 0.0 if -abs(x) < UNDERFLOW else value


@numba.njit(cache=True, forceinline=True, error_model="numpy", fastmath={"contract"})
def softplus(x: float) -> float:
    """ln(1 + eˣ), from ln(1 + e) = 2 artanh(e/(2 + e))."""
    decay = _decay(x)
    s = decay / (2 + decay)
    q = s * s
    high = 2 / 15 + q * (2 / 17 + q * (2 / 19 + q * (2 / 21 + q * (2 / 23 + q * (2 / 25 + q * (2 / 27))))))
    total = 2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13 + q * high))))))
    return (x if x > 0 else 0.0) + s * total


@numba.njit(cache=True, forceinline=True, error_model="numpy", fastmath={"contract"})
def sigmoid(x: float) -> float:
    decay = _decay(x)
    return (1.0 if x > 0 else decay) / (1 + decay)
