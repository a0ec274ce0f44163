"""A site's scores on its own rows, as they may travel beside its masked sums."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from .._metrics.base import Scores
from .._protocol.codec import Floats, decode, encode
from .._protocol.message import Message, nest, section
from .._utils.typing import Array

_PREFIX = "own_scores"


@dataclass(frozen=True)
class _Figures:
    """The part of `Scores` that may leave: no curve and no confusion matrix."""

    n_rows: int
    values: dict[str, float]
    intervals: dict[str, Annotated[Array, Floats(2)]]
    undefined: dict[str, str]

    @classmethod
    def of(cls, scores: Scores) -> "_Figures":
        intervals = {name: np.array(ends) for name, ends in scores.intervals.items()}
        return cls(scores.n_rows, scores.defined, intervals, scores.undefined)

    def to_scores(self) -> Scores:
        scores = Scores(max(0, self.n_rows), dict(self.values))
        for name, (low, high) in self.intervals.items():
            if name in self.values:
                scores.intervals[name] = float(low), float(high)
        for name, reason in self.undefined.items():
            scores.leave_out(reason, name)
        return scores


@dataclass(frozen=True)
class _OwnScores:
    by_source: dict[str, _Figures]


def write_own_scores(by_source: Mapping[str, Scores]) -> Message:
    """Return the arrays that carry scores, by their source, such as "cv"."""
    figures = {source: _Figures.of(scores) for source, scores in by_source.items()}
    return nest(_PREFIX, encode(_OwnScores(figures)))


def read_own_scores(reply: Message) -> dict[str, Scores]:
    """Return any that a reply carries, or raise `MalformedError`."""
    arrays = section(reply, _PREFIX)
    if not arrays:
        return {}
    by_source = decode(_OwnScores, arrays).by_source
    return {source: figures.to_scores() for source, figures in by_source.items()}


def describe_scores(scores: Scores) -> str:
    """List the scores and their intervals in one line, for a site's log."""
    parts = []
    for name, value in scores.defined.items():
        text = f"{name} {value:.3f}"
        if name in scores.intervals:
            text += " ({:.3f} to {:.3f})".format(*scores.intervals[name])
        parts.append(text)
    return ", ".join(parts) or "none is defined"
