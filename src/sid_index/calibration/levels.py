"""What real queries have taught an index: how much more effort they need than its table gives.

A level asks the table for another recall than the user's, so it survives a refit, serves every
engine, and can be saved without the queries.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

STEPS = 4  # levels that halve the share of neighbours that a search may miss
MOST = 40  # beyond every table, so the search is exact


class Request(NamedTuple):
    k: int
    recall: float
    filtered: bool = False

    @property
    def rounded(self) -> "Request":
        """Requests whose k is nearest to the same power of ten share their evidence."""
        return self._replace(k=10 ** round(math.log10(self.k)))


@dataclass(frozen=True)
class Level:
    k: int
    recall: float
    filtered: bool
    usual: int  # for queries that lie among the rows as stored points do
    unusual: int  # for the others


@dataclass(frozen=True)
class Traffic:
    """A kind of queries, by the means and standard deviations of `count` queries' signals."""

    means: tuple[float, ...]
    deviations: tuple[float, ...]
    count: int
    trusted: bool  # whether the effort that serves stored points was shown to serve it too
    slack: float = 1.0  # widens the test for other traffic


@dataclass(frozen=True)
class Levels:
    entries: tuple[Level, ...] = ()
    traffic: Traffic | None = None  # the present one; None while it is on probation
    sampled: Traffic | None = None  # that of the sample which the cuts were tuned on

    @property
    def trusts(self) -> bool:
        return self.traffic is not None and self.traffic.trusted

    def of(self, request: Request) -> tuple[int, int]:
        """The levels of usual and of unusual queries.

        A raise carries over to higher recalls and to filters. A cut holds only where it was shown.
        """
        if not self.entries:
            return 0, 0
        k, recall, filtered = asked = request.rounded
        usual, unusual, may_cut = [], [], self.sampled in (None, self.traffic)
        for each in self.entries:
            if each.k == k and each.recall <= recall and each.filtered <= filtered:
                own = may_cut and (each.k, each.recall, each.filtered) == asked
                usual.append(each.usual if own else max(each.usual, 0))
                unusual.append(each.unusual if own else max(each.unusual, 0))
        return max(usual, default=0), max(unusual, default=0)

    def recalls(self, request: Request) -> tuple[float, float]:
        """What to ask the table for: for usual queries, and for unusual ones."""
        usual, unusual = self.of(request)
        return recall_at(request.recall, usual), recall_at(request.recall, unusual)

    def with_level(self, request: Request, usual: int, unusual: int) -> Self:
        asked = request.rounded
        others = (each for each in self.entries if (each.k, each.recall, each.filtered) != asked)
        return replace(self, entries=(*others, Level(*asked, min(usual, MOST), min(unusual, MOST))))

    def with_refined(self, known: Traffic, refined: Traffic) -> Self:
        """With a better description of the same traffic."""
        traffic, sampled = (
            refined if each == known else each for each in (self.traffic, self.sampled)
        )
        return replace(self, traffic=traffic, sampled=sampled)

    def at_least(self, other: "Levels") -> Self:
        """With every raise of `other`."""
        levels = self
        for each in other.entries:
            request = Request(each.k, each.recall, each.filtered)
            pairs = zip(self.of(request), (each.usual, each.unusual), strict=True)
            levels = levels.with_level(request, *(max(a, b) if b > 0 else a for a, b in pairs))
        return levels

    def without_cuts(self) -> Self:
        """For a new table, of which nobody has shown that it overshoots."""
        kept = (replace(e, usual=max(e.usual, 0), unusual=max(e.unusual, 0)) for e in self.entries)
        return replace(self, entries=tuple(kept), sampled=None)


def recall_at(recall: float, level: int) -> float:
    if level == 0:
        return recall
    return 1.0 if level >= MOST else max(1 - (1 - recall) * 2 ** (-level / STEPS), 0.01)


def steps_between(found: float, wanted: float) -> int:
    """The levels that would turn one recall into a higher one, with one to spare."""
    return 1 + math.ceil(STEPS * math.log2((1 - found) / (1 - wanted)))
