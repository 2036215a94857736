"""Recall against speed for several methods at once, with interleaved repeats."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from peers import Search

Recalls = Callable[[np.ndarray], np.ndarray]  # from the ids found to each query's recall
EFS = (10, 12, 14, 17, 20, 24, 29, 35, 42, 50, 60, 75, 95, 120, 150, 200, 270, 360, 500, 700, 1000)
EFS += (1400, 2000, 3000, 4500, 7000)


@dataclass
class Point:
    run: Callable[[], np.ndarray]
    setting: Any
    recalls: np.ndarray
    seconds: float = np.inf  # per query, in the quickest repeat

    @property
    def recall(self) -> float:
        return float(self.recalls.mean())


Curve = list[Point]


def one_by_one(search: Search) -> Search:
    def each(queries: np.ndarray, k: int, setting: Any) -> np.ndarray:
        return np.concatenate([search(query, k, setting) for query in queries[:, None]])

    return each


def point(search: Search, queries: np.ndarray, k: int, setting: Any, recalls: Recalls) -> Point:
    def run() -> np.ndarray:
        return search(queries, k, setting)

    return Point(run, setting, recalls(run()))


def sweep(make: Callable[[Any], Point], settings: Iterable[Any], low: float, high: float) -> Curve:
    """Rising settings, from the last whose recall is under `low` to the first over `high`."""
    curve: Curve = []
    for setting in settings:
        curve.append(make(setting))
        if curve[-1].recall < low:
            del curve[:-1]
        if curve[-1].recall >= high:
            break
    return curve


def time_all(curves: Iterable[Curve], repeats: int) -> None:
    """Every repeat runs every point once, so that a noisy spell harms all alike."""
    points = [each for curve in curves for each in curve]
    for _ in range(repeats):
        for each in points:
            start = time.perf_counter()
            each.run()
            each.seconds = min(each.seconds, (time.perf_counter() - start) / len(each.recalls))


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
