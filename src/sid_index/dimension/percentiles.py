"""The distribution of local dimension, from a sample of the points."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from sid_index.search.vectors import Floats, Rows

Doubles = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Percentiles:
    """For each percentile in `q`, its value and a confidence interval from `low` to `high`.

    `sample` holds the estimates at the sampled `rows`. An end that the sample is too small to
    bound is infinite.
    """

    q: Doubles
    values: Doubles
    low: Doubles
    high: Doubles
    confidence: float
    rows: Rows
    sample: Floats

    @classmethod
    def of(cls, sample: Floats, rows: Rows, count: int, q: Doubles, confidence: float) -> Self:
        """From the estimates at some `rows` out of `count`."""
        found = np.percentile(sample.astype(np.float64), q)
        low, high = (found, found) if len(rows) == count else _interval(sample, q, confidence)
        return cls(q, found, low, high, confidence, rows, sample)

    def __repr__(self) -> str:
        columns = (np.atleast_1d(each) for each in (self.q, self.values, self.low, self.high))
        lines = [
            f"{q:10g} {value:8.2f}  {low:.2f} to {high:.2f}"
            for q, value, low, high in zip(*columns, strict=True)
        ]
        title = f"percentile    value  {self.confidence:.1%} interval, from {len(self.rows):,} rows"
        return "\n".join([title, *lines])


def draw(count: int, sample: int, seed: int) -> Rows:
    return np.sort(np.random.default_rng(seed).choice(count, min(sample, count), replace=False))


def _interval(values: Floats, q: Doubles, confidence: float) -> tuple[Doubles, Doubles]:
    """The number of values below a percentile is binomial, whatever their distribution."""
    at_most = special.bdtr(np.arange(len(values) + 1), len(values), q[..., None] / 100)
    ordered = np.concatenate([[-np.inf], np.sort(values), [np.inf]])
    tail = (1 - confidence) / 2
    return ordered[(at_most < tail).sum(axis=-1)], ordered[(at_most < 1 - tail).sum(axis=-1) + 1]
