"""Priors over a list of members, and universal codes for the positive integers. Lengths are in nats."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from infocomp import checks
from infocomp.numerics.logspace import log, logsumexp

INTEGER_CODES = ("harmonic", "elias-gamma", "elias-delta", "log-star")
_RISSANEN = 2.865064


def integer_code_length(k: Any, code: str = "harmonic") -> np.ndarray:
    """The length in nats of positive integers under a universal code. Every code meets Kraft's inequality.

    Parameters
    ----------
    k
        Integers from 1.
    code
        ``"harmonic"`` is the prior 1/(k(k+1)). With b = ⌊log₂ k⌋, ``"elias-gamma"`` takes 2b + 1 bits and
        ``"elias-delta"`` b + 2⌊log₂(b+1)⌋ + 1. ``"log-star"`` is Rissanen's code.
    """
    k = checks.finite(k, "k")
    if (k < 1).any() or (k % 1).any():
        raise ValueError("A universal code takes whole numbers from 1.")
    if checks.choice(code, "code", INTEGER_CODES) == "harmonic":
        return np.log(k) + np.log1p(k)
    if code == "log-star":
        bits, term = np.log2(_RISSANEN), k
        for _ in range(6):
            term = np.log2(np.maximum(term, 1.0))
            bits = bits + term
        return bits * np.log(2)
    b = np.frexp(k)[1] - 1
    return (2 * b + 1 if code == "elias-gamma" else b + 2 * (np.frexp(b + 1)[1] - 1) + 1) * np.log(2)


def _in_order(values: Any, labels: Sequence[Any] | np.ndarray, name: str) -> np.ndarray:
    by_label = isinstance(values, pd.Series) and set(values.index) == set(labels)
    if by_label or isinstance(values, Mapping):
        if set(values.keys()) != set(labels):
            raise ValueError(f"{name} must have exactly the members' names, {list(labels)}.")
        values = [values[label] for label in labels]
    array = checks.floats(values, name).ravel()
    if array.size != len(labels):
        raise ValueError(f"{name} has {array.size} values for {len(labels)} members.")
    checks.refuse_missing(np.isnan(array), name)
    return array


def refuse_beyond_kraft(log_prior: np.ndarray) -> None:
    """Lengths whose masses sum past one are no code, and void every guarantee."""
    if (total := logsumexp(log_prior)) > 1e-9:
        raise ValueError(
            f"The code lengths break Kraft's inequality: Σ exp(−length) = {np.exp(total):.6g} > 1. They are in nats."
        )


def log_prior(prior: Any, code_lengths: Any, labels: Sequence[Any] | np.ndarray) -> np.ndarray:
    """From weights, which are normalised, or from code lengths, which are not; uniform if neither is given."""
    if prior is not None and code_lengths is not None:
        raise ValueError("Give either prior or code_lengths, not both.")
    if code_lengths is not None:
        logs = -_in_order(code_lengths, labels, "code_lengths")
        refuse_beyond_kraft(logs)
    elif prior is None:
        logs = np.zeros(len(labels))
    else:
        logs = log(checks.weights(_in_order(prior, labels, "prior"), (len(labels),), "prior"))
    if not np.isfinite(logs).any():
        raise ValueError("The prior gives every member zero weight.")
    return logs if code_lengths is not None else log_softmax(logs)
