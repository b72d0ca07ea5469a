"""A fast checksum of numbers, to tell whether two fits saw the same data. It is not cryptographic."""

import numba
import numpy as np


@numba.njit(cache=True, nogil=True)
def _mix(bits: np.ndarray, start: int) -> np.uint64:
    total = np.uint64(0)
    for i in range(bits.size):
        # −0.0 and 0.0 are the same observation.
        z = bits[i] if bits[i] << np.uint64(1) else np.uint64(0)
        z += np.uint64(start + i + 1) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        total += z ^ (z >> np.uint64(31))
    return total


def checksum(values: np.ndarray, start: int = 0) -> int:
    """The share of a chunk that begins at position `start`. Shares of all chunks add up."""
    flat, step, total = values.reshape(-1), 1 << 18, 0
    for i in range(0, flat.size, step):
        bits = np.ascontiguousarray(flat[i : i + step], dtype=float).view(np.uint64)
        bits.flags.writeable = False
        total += int(_mix(bits, start + i))
    return total


def digest(total: int) -> str:
    """The printed form of a sum of checksums."""
    return f"{total % 2**64:016x}"


def fingerprint(values: np.ndarray) -> str:
    """Depends on the values and their order, not on their dtype or layout."""
    return digest(checksum(values))


def weights_fingerprint(weights: np.ndarray | None) -> str:
    """Empty if the observations count once each."""
    return "" if weights is None or (weights == 1).all() else fingerprint(weights)
