"""Recall against speed for several methods at once, with interleaved repeats."""

import random
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from peers import Search

Recalls = Callable[[np.ndarray], np.ndarray]  # from the ids found to each query's recall
EFS = tuple(int(10 * 1.35**step) for step in range(26))
SLOWEST = 2e-3  # seconds a query at which a sweep gives up, since some graphs cap their recall
TARGETS = (0.6, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995)


@dataclass
class Point:
    run: Callable[[], np.ndarray]
    setting: Any
    recalls: np.ndarray
    seconds: float = np.inf  # per query, in the quickest repeat
    clock: Callable[[], float] = time.process_time  # which counts every thread

    @property
    def recall(self) -> float:
        return float(self.recalls.mean())


Curve = list[Point]


class Goal(NamedTuple):
    recall: float
    among: Any = slice(None)  # the queries whose mean it is


def one_by_one(search: Search) -> Search:
    def each(queries: np.ndarray, k: int, setting: Any) -> np.ndarray:
        return np.concatenate([search(query, k, setting) for query in queries[:, None]])

    return each


@dataclass(frozen=True)
class Task:
    queries: np.ndarray
    k: int
    recalls: Recalls

    def point(self, search: Search, setting: Any) -> Point:
        def run() -> np.ndarray:
            return search(self.queries, self.k, setting)

        return Point(run, setting, self.recalls(run()))

    def sweep(self, search: Search, settings: Iterable[Any], low: float, *goals: Goal) -> Curve:
        """Rising settings, from the last whose recall is under `low` until the goals are met."""
        curve: Curve = []
        for setting in settings:
            start = time.process_time()
            curve.append(last := self.point(search, setting))
            if last.recall < low:
                del curve[:-1]
            if time.process_time() - start > SLOWEST * len(self.queries):
                break
            if all(last.recalls[among].mean() >= recall for recall, among in goals):
                break
        return curve


def at_target(index: Any) -> Search:
    """An augmented index, whose setting is its recall target."""
    if hasattr(index, "knn_query"):
        return lambda queries, k, recall: index.knn_query(queries, k, recall=recall)[0]
    return lambda queries, k, recall: index.search(queries, k, recall=recall)[1]


def time_all(curves: Iterable[Curve], repeats: int) -> None:
    """Every repeat runs every point once, shuffled, so that noise and caches treat all alike."""
    points = [each for curve in curves for each in curve]
    for repeat in range(repeats):
        random.Random(repeat).shuffle(points)
        for each in points:
            start = each.clock()
            each.run()
            each.seconds = min(each.seconds, (each.clock() - start) / len(each.recalls))


def interpolate(
    curve: Curve, values: list[float], recall: float, among: Any = slice(None)
) -> float:
    """A value at a recall, on log scales. The cheapest setting also stands for lower recalls."""
    depths = np.array([_depth(each.recalls[among].mean()) for each in curve])
    if _depth(recall) > depths.max():
        return np.nan
    return float(np.exp(np.interp(_depth(recall), np.maximum.accumulate(depths), np.log(values))))


def seconds_at(curve: Curve, recall: float, among: Any = slice(None)) -> float:
    """Seconds per query where the queries `among` have this mean recall."""
    return interpolate(curve, [each.seconds for each in curve], recall, among)


def peer_seconds_at(curve: Curve, recall: float, among: Any = slice(None)) -> float:
    """A peer that never reaches the recall counts at its last setting, which flatters it."""
    return float(np.nan_to_num(seconds_at(curve, recall, among), nan=curve[-1].seconds))


def _depth(recall: float) -> float:
    return -np.log(1.0001 - recall)


def print_table(title: str, columns: dict[str, dict[str, float]], mean: bool = True) -> None:
    """A Markdown table with a column for each data set, and their geometric mean."""
    rows = list(dict.fromkeys(row for column in columns.values() for row in column))
    print(f"\n| {title} | " + " | ".join([*columns, *["geometric mean"] * mean]) + " |")
    print("|---" * (len(columns) + 1 + mean) + "|")
    for row in rows:
        values = [column.get(row, np.nan) for column in columns.values()]
        values += [np.exp(np.mean(np.log(values)))] if mean else []
        print(f"| {row} | " + " | ".join(f"{value:.3g}" for value in values) + " |", flush=True)
