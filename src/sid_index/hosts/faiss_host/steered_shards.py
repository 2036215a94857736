"""Steering the shards of an IndexShards as one host. Its rows are theirs, shard after shard."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from sid_index.hosts.contents import Arrays, Blueprint, Labels
from sid_index.hosts.steered import Errors, Mask, SteeredHost
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats, Rows, Vectors

# From a shard's number, its blueprint, its rows and their labels to a plain index.
MakeShard = Callable[[int, Blueprint, Rows, Labels], Any]
# From a blueprint, and each row's label and shard, to a plain IndexShards.
Assemble = Callable[[Blueprint, Labels, Rows, MakeShard], Any]


class SteeredShards(SteeredHost):
    """New rows go to the last shard."""

    def __init__(self, shards: list[SteeredHost], assemble: Assemble) -> None:
        super().__init__()
        self._shards, self._assemble = shards, assemble
        self._starts = np.cumsum([0, *map(len, shards[:-1])])
        self.most_effort = max(shard.most_effort for shard in shards)
        self.effort_is_depth = any(shard.effort_is_depth for shard in shards)
        self.costs_vary = self.effort_is_depth or any(shard.lists for shard in shards)

    def __len__(self) -> int:
        return int(self._starts[-1]) + len(self._shards[-1])

    @property
    def nbytes(self) -> int:
        return sum(shard.nbytes for shard in self._shards)

    def search(self, queries: Floats, k: int, effort: int) -> Found:
        return self._merged(k, lambda shard, _: shard.search(queries, k, effort), len(queries))

    def scan(self, queries: Floats, k: int, allowed: Mask | None) -> Found:
        def scan(shard: SteeredHost, start: int) -> Found:
            return shard.scan(
                queries, k, None if allowed is None else allowed[start:][: len(shard)]
            )

        return self._merged(k, scan, len(queries))

    def take(self, rows: Rows) -> Floats:
        parts = []
        for shard, places, own in self._split(rows):
            with shard.lock:
                parts.append((places, shard.take(own)))
        return _in_order(parts)

    def code_errors(self, rows: Rows, rng: np.random.Generator) -> Errors | None:
        guesses = [(at, s.code_errors(own, rng)) for s, at, own in self._split(rows) if len(at)]
        known = [(places, errors) for places, errors in guesses if errors is not None]
        if not known:
            return None
        noise, drift = np.zeros((2, len(rows), known[0][1].noise.shape[1]), np.float32)
        for places, errors in known:
            noise[places], drift[places] = errors.noise, errors.drift
        return Errors(noise, drift, max(errors.doubt for _, errors in known))

    def takes_masks(self) -> bool:
        return all(shard.takes_masks() for shard in self._shards)

    def release(self) -> None:
        for shard in self._shards:
            shard.release()

    def appended(self, rows: Floats) -> "SteeredShards":
        last = self._shards[-1].appended(rows)
        is_same = last is self._shards[-1]
        return self if is_same else SteeredShards([*self._shards[:-1], last], self._assemble)

    def subset(self, rows: Rows, originals: Vectors | None) -> "SteeredShards":
        shards = [shard.subset(own, None) for shard, _, own in self._split(rows)]
        return SteeredShards(shards, self._assemble)

    def arrays(self) -> Arrays:
        return {str(place): shard.arrays()["core"] for place, shard in enumerate(self._shards)}

    def export(
        self, blueprint: Blueprint, labels: Labels, live: Mask | None, originals: Vectors | None
    ) -> Any:
        def shard(place: int, own: Blueprint, rows: Rows, labels: Labels) -> Any:
            held = None if originals is None else originals.subset(rows)
            return self._shards[place].export(own, labels, live, held)

        homes = np.repeat(np.arange(len(self._shards)), list(map(len, self._shards)))
        return self._assemble(blueprint, labels, homes, shard)

    def _split(self, rows: Rows) -> Iterator[tuple[SteeredHost, Rows, Rows]]:
        """Each shard, the places of its rows among these, and their numbers in it."""
        homes = self._starts.searchsorted(rows, "right") - 1
        for home, shard in enumerate(self._shards):
            places = np.flatnonzero(homes == home)
            yield shard, places, rows[places] - self._starts[home]

    def _merged(self, k: int, search: Callable[[SteeredHost, int], Found], count: int) -> Found:
        rows, costs = [np.full((count, k), -1)], [np.full((count, k), np.inf, np.float32)]
        for shard, start in zip(self._shards, self._starts.tolist(), strict=True):
            if len(shard):
                with shard.lock:
                    own, own_costs = search(shard, start)
                rows.append(np.where(own < 0, -1, own + start))
                costs.append(np.where(own < 0, np.float32(np.inf), own_costs))
        order = np.argsort(np.hstack(costs), axis=1, kind="stable")[:, :k]
        return np.take_along_axis(np.hstack(rows), order, 1), np.take_along_axis(
            np.hstack(costs), order, 1
        )


def _in_order(parts: list[tuple[Rows, Floats]]) -> Floats:
    places, values = zip(*parts, strict=True)
    return np.vstack(values)[np.argsort(np.concatenate(places))]
