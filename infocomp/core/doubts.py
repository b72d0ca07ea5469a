"""Reasons not to trust a number. Code branches on a doubt's kind, and only people read its message."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from infocomp.checks import ReliabilityWarning


class Kind(Enum):
    """What was seen."""

    TOO_FEW_DRAWS = auto()
    SLOW_MIXING = auto()
    DIVERGENCES = auto()
    RUNAWAY = auto()
    HEAVY_TAIL = auto()
    MISSED_MODE = auto()
    UNSETTLED_SEARCH = auto()
    OVERFLOW = auto()
    POOR_OVERLAP = auto()
    ESTIMATES_DISAGREE = auto()
    NO_EVIDENCE = auto()
    IMPROPER_PRIOR = auto()
    POOR_APPROXIMATION = auto()
    CUT_OFF = auto()
    REFITS = auto()
    INTERRUPTED = auto()
    # Read from a fit, which keeps only the message.
    SAVED = auto()


@dataclass(frozen=True)
class Doubt:
    """One reason, with what to try."""

    kind: Kind
    message: str

    def within(self, where: str) -> "Doubt":
        """The same doubt about a part of something."""
        return Doubt(self.kind, f"{where}: {self.message}")

    def advising(self, advice: str) -> "Doubt":
        return Doubt(self.kind, f"{self.message} {advice}")


def kinds(doubts: Iterable[Doubt]) -> set[Kind]:
    return {doubt.kind for doubt in doubts}


def explain(doubts: Iterable[Doubt]) -> str:
    """The messages as one text, which is empty if there are none."""
    return " ".join(doubt.message for doubt in doubts)


def warn(message: str, category: type[Warning] = ReliabilityWarning) -> None:
    """Warn at the user's own line, if there is anything to say."""
    if message:
        warnings.warn(message, category, skip_file_prefixes=(str(Path(__file__).parents[1]),))
