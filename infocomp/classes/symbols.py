"""Turn strings, bytes and sequences of any hashable symbols into integer codes."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from infocomp import checks
from infocomp.core.arrays import saveable

MAX_ALPHABET = 1_000_000
UNPAID_ALPHABET = "The class took its alphabet from the data, and the code does not pay for that."


def _array(sequence: Any) -> np.ndarray:
    if isinstance(sequence, str):
        return np.frombuffer(sequence.encode("utf-32-le", "surrogatepass"), dtype="<U1")
    if isinstance(sequence, bytes | bytearray):
        return np.frombuffer(sequence, dtype=np.uint8)
    if isinstance(sequence, np.ma.MaskedArray):
        return (
            np.where(np.ma.getmaskarray(sequence), np.array(None), sequence.data)
            if np.ma.is_masked(sequence)
            else sequence.data
        )
    if isinstance(sequence, list | tuple | range | Iterator):
        return pd.Series(list(sequence)).to_numpy()
    if sequence is None or isinstance(sequence, Mapping | set) or np.ndim(sequence) != 1:
        raise TypeError(
            f"data must be a string, bytes, a sequence of symbols or a list of such, not {type(sequence).__name__}."
        )
    return np.asarray(sequence)


def _split(data: Any, several: bool) -> list[np.ndarray]:
    """One sequence, or several. A list of strings is one sequence of words."""
    if getattr(data, "ndim", 1) == 2:
        table = np.asarray(data) if not isinstance(data, np.ndarray) else data
        return [_array(table[:, 0])] if table.shape[1] == 1 else [_array(row) for row in table]
    if isinstance(data, list | tuple) and data and isinstance(data[0], list | np.ndarray | pd.Series | xr.DataArray):
        return [_array(part) for part in data]
    return [_array(part) for part in data] if several else [_array(data)]


def _distinct(values: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """Codes, −1 where a value is missing, and the symbols that they stand for."""
    numbers = values.view(np.uint32) if values.dtype == "<U1" else values
    if numbers.dtype.kind in "iu" and numbers.size > 1000 and 0 <= numbers.min() <= numbers.max() < 1 << 21:
        present = np.zeros(int(numbers.max()) + 1, dtype=bool)
        present[numbers] = True
        codes, found = (np.cumsum(present, dtype=np.int32) - 1)[numbers], np.flatnonzero(present)
        return codes, found.tolist() if numbers is values else [chr(c) for c in found]
    if numbers is not values:
        codes, found = pd.factorize(numbers)
        return codes, [chr(c) for c in found]
    try:
        codes, found = pd.factorize(np.where(np.isinf(values), np.nan, values) if values.dtype.kind == "f" else values)
    except TypeError:
        raise TypeError("Every symbol must be hashable, such as a number, a string or a tuple.") from None
    return codes, [int(s) if isinstance(s, float) and s.is_integer() else s for s in found.tolist()]


@dataclass(frozen=True)
class Alphabet:
    """Symbols in the order of their codes."""

    symbols: list[Any]

    @classmethod
    def stated(cls, alphabet: Any) -> "Alphabet | None":
        """From a user's symbols, or a number k for the integers below it."""
        if alphabet is None:
            return None
        if isinstance(alphabet, int | np.integer):
            return cls(list(range(checks.count(alphabet, "alphabet", most=MAX_ALPHABET))))
        codes, symbols = _distinct(_array(alphabet))
        if not symbols or len(symbols) < codes.size:
            raise ValueError("alphabet must list each symbol once.")
        return cls([symbols[code] for code in codes])

    @classmethod
    def saved(cls, labels: np.ndarray) -> "Alphabet":
        """From `labels`, in which NumPy has cut the null character down to an empty string."""
        return cls([symbol if symbol != "" else "\0" for symbol in labels.tolist()])

    @classmethod
    def found(cls, symbols: list[Any]) -> "Alphabet":
        checks.count(len(symbols), "The number of distinct symbols", least=0, most=MAX_ALPHABET)
        return cls(sorted(symbols, key=lambda s: (0, s) if isinstance(s, Real) else (1, str(s))))

    def __len__(self) -> int:
        return len(self.symbols)

    @property
    def labels(self) -> np.ndarray:
        """As a fit stores them."""
        return saveable(self.symbols)

    def index(self, symbols: list[Any]) -> np.ndarray:
        """Each symbol's code, or −1. A saved fit may hold only a symbol's text, so that matches too."""
        codes = {symbol: code for code, symbol in enumerate(self.symbols)}
        return np.array([codes.get(s, codes.get(str(s).rstrip("\0"), -1)) for s in symbols], dtype=np.int32)

    @property
    def numbers(self) -> np.ndarray:
        """A number for each symbol, for fingerprints, which saving leaves as it is. Numbers stand for themselves."""
        labels = self.labels
        if labels.dtype.kind in "biuf":
            return labels.astype(float)
        texts = Alphabet.saved(labels).symbols if labels.dtype.kind == "U" else self.symbols
        if len(set(texts)) < len(texts):
            twice = pd.Series(texts).duplicated(keep=False)
            first, second = [self.symbols[i] for i in np.flatnonzero(pd.Series(texts) == texts[twice.argmax()])[:2]]
            raise ValueError(f"The symbols {first!r} and {second!r} have one text, so a fit cannot tell them apart.")
        return np.array([zlib.crc32(str(text).encode("utf-8", "surrogatepass")) + 0.5 for text in texts])


@dataclass(frozen=True)
class Coded:
    """Sequences end to end: the codes, and where each sequence starts and the last one ends."""

    codes: np.ndarray
    bounds: np.ndarray
    alphabet: Alphabet
    kept: np.ndarray | slice


def encode(
    data: Any, alphabet: Alphabet | None, nan_policy: str = "raise", *, several: bool = False, extend: bool = False
) -> Coded:
    """Without an alphabet, it is the symbols seen. With one, others are an error unless `extend` appends them."""
    parts = _split(data, several)
    mixed = len({part.dtype.kind for part in parts if part.size}) > 1
    values = (
        parts[0]
        if len(parts) == 1
        else np.concatenate([p.astype(object) if mixed else p for p in parts if p.size] or [np.empty(0)])
    )
    codes, symbols = _distinct(values)
    if alphabet is None and isinstance(getattr(data, "dtype", None), pd.CategoricalDtype):
        alphabet = Alphabet.stated(data.dtype.categories)
    alphabet = alphabet or Alphabet.found(symbols)
    if outside := [s for s, code in zip(symbols, alphabet.index(symbols), strict=True) if code < 0]:
        if not extend:
            raise ValueError(f"data holds {len(outside)} symbol(s) outside the alphabet, such as {outside[0]!r}.")
        alphabet = Alphabet(alphabet.symbols + outside)
    missing, bounds = codes < 0, np.cumsum([0, *(part.size for part in parts)])
    kept = checks.kept(missing, nan_policy) if codes.size or not extend else slice(None)
    if not isinstance(kept, slice):
        # A gap ends one sequence and starts another; closing it up would invent a context.
        bounds = np.unique(np.r_[0, np.cumsum(kept)][np.r_[bounds, np.flatnonzero(missing)]])
    table = alphabet.index(symbols)
    codes = codes[kept] if (table == np.arange(table.size)).all() else table[codes[kept]]
    return Coded(codes.astype(np.int32, copy=False), bounds, alphabet, kept)
