"""Recall against speed for sid-index, both hosts and SymphonyQG, on one thread, in one run.

Builds the data sets and the peers' indexes on first use, prints tables and draws the curves.
"""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import faiss
import matplotlib.pyplot as plt
import numpy as np
import peers
from curves import (
    EFS,
    TARGETS,
    Curve,
    Goal,
    Task,
    at_target,
    one_by_one,
    peer_seconds_at,
    print_table,
    seconds_at,
    time_all,
)
from data_sets import DataSet, argument_parser

import sid_index
from sid_index.kernels.threads import using_threads
from sid_index.search.effort import Effort
from sid_index.search.walk import Walk

FAISS, HNSWLIB, SYMPHONY = "FAISS HNSW", "hnswlib", "SymphonyQG"
FIXED, ONE, FIVE = "our kernel, fixed ef", "sid-index, partitions=1", "sid-index"
Curves = dict[str, Curve]
Row = dict[str, float]


def fixed_ef(index: Any) -> peers.Search:
    """Our walk without the expansion test: it stops once the best ef are expanded."""
    state = index._engine.state

    def search(queries: np.ndarray, k: int, setting: tuple[int, float]) -> np.ndarray:
        ef, recall = setting
        margin = state.table.effort(k, (recall, recall), trusted=True).margins[0, 2]
        return Walk(state.graph, k, Effort.fixed(1.0, margin, 20 * ef), beam=ef).run(queries).rows

    return search


def on_two_threads(search: peers.Search) -> peers.Search:
    def threaded(queries: np.ndarray, k: int, setting: Any) -> np.ndarray:
        with using_threads(2):
            return search(queries, k, setting)

    return threaded


def measure(data: DataSet, count: int, repeats: int) -> tuple[Curves, Row, Row]:
    host, symphony, hnswlib = (
        f(data) for f in (peers.faiss_hnsw, peers.symphony, peers.hnswlib_hnsw)
    )
    indexes = [sid_index.augment(peers.faiss_file(data), partitions=n) for n in (1, 5)]
    for index in indexes:  # past the probation, and the many checks of the first queries
        index.search(data.queries, 10)
        index.maintain()
    one, five = map(at_target, indexes)
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    task, hard = Task(data.queries[:count], 10, data.recalls), data.hardest_fifth()[:count]
    default = task.point(five, 0.95)
    equal, fair = Goal(default.recall), Goal(default.recalls[hard].mean(), hard)
    curves = {
        FAISS: task.sweep(host, EFS, 0.93, equal, fair),
        HNSWLIB: task.sweep(hnswlib, EFS, 0.93, equal),
        SYMPHONY: task.sweep(symphony, EFS, 0.93, Goal(0.99)),
        FIXED: task.sweep(fixed_ef(indexes[0]), [(ef, 0.98) for ef in EFS], 0.93, equal, fair),
        ONE: task.sweep(one, TARGETS, 0.93, Goal(0.99), fair),
        FIVE: task.sweep(five, TARGETS, 0.93, Goal(0.99)),
    }
    alone = replace(task, queries=task.queries[:1000])
    deep = replace(alone, k=100)
    single = alone.point(one_by_one(five), 0.95)
    others = {
        "default": [default],
        "threaded": [replace(task.point(on_two_threads(five), 0.95), clock=time.perf_counter)],
        "deep": deep.sweep(one, TARGETS, 0.95, Goal(0.95)),
        "deep peer": deep.sweep(symphony, [10 * ef for ef in EFS], 0.95, Goal(0.95)),
        "single": [single],
        "single host": alone.sweep(one_by_one(host), EFS, single.recall, Goal(single.recall)),
        "single peer": alone.sweep(one_by_one(symphony), EFS, single.recall, Goal(single.recall)),
    }
    time_all([*curves.values(), *others.values()], repeats)
    faiss.omp_set_num_threads(threads)
    return curves, _headline(curves | others, fair), _ablation(curves, fair)


def _headline(curves: Curves, fair: Goal) -> Row:
    (ours,), (single,), (threaded,) = curves["default"], curves["single"], curves["threaded"]

    def gain(peer: str, own: str, recall: float) -> float:
        return peer_seconds_at(curves[peer], recall) / seconds_at(curves[own], recall)

    on_hard = peer_seconds_at(curves[FAISS], *fair)
    return {
        "Defaults: microseconds per query": ours.seconds * 1e6,
        "Defaults: mean recall": ours.recall,
        "Defaults against FAISS, equal mean recall": gain(FAISS, "default", ours.recall),
        "The same, equal recall on the hardest fifth": on_hard / ours.seconds,
        "The same, FAISS at exactly 0.95": seconds_at(curves[FAISS], 0.95) / ours.seconds,
        "Defaults against hnswlib, equal mean recall": gain(HNSWLIB, "default", ours.recall),
        "`partitions=1` against SymphonyQG, 0.95": gain(SYMPHONY, ONE, 0.95),
        "The same, 0.99": gain(SYMPHONY, ONE, 0.99),
        "The same, 0.95, k=100": gain("deep peer", "deep", 0.95),
        "One query per call against FAISS": gain("single host", "single", single.recall),
        "One query per call against SymphonyQG": gain("single peer", "single", single.recall),
        "Two threads against one": ours.seconds / threaded.seconds,
    }


def _ablation(curves: Curves, fair: Goal) -> Row:
    goals = {"Mean 0.95": Goal(0.95), "Hardest fifth as at the defaults": fair}
    return {
        f"{goal}: {name}": peer_seconds_at(curves[FAISS], *at) / seconds_at(curves[name], *at)
        for goal, at in goals.items()
        for name in (FIXED, ONE, FIVE)
    }


def draw(sets: dict[str, Curves], path: Path) -> None:
    figure, panels = plt.subplots(1, len(sets), figsize=(3.2 * len(sets), 3.6), squeeze=False)
    for panel, (title, curves) in zip(panels[0], sets.items(), strict=True):
        for name, curve in curves.items():
            recalls = [min(each.recall, 0.999) for each in curve]
            panel.plot(recalls, [1 / each.seconds for each in curve], ".-", label=name)
        panel.set(title=title, xscale="logit", yscale="log", xlabel="recall@10", xlim=(0.9, 0.996))
        panel.set_xticks([0.9, 0.95, 0.98, 0.99], ["0.9", "0.95", "0.98", "0.99"])
        panel.set_xticks([], minor=True)
    panels[0, 0].set_ylabel("queries per second, one thread")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="lower center", ncols=6)
    figure.tight_layout(rect=(0, 0.08, 1, 1))
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--queries", type=int, default=2500)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--plot", type=Path, default=Path("speed.png"))
    arguments = parser.parse_args()
    curves, headline, ablation = {}, {}, {}
    for name in arguments.sets:
        measured = measure(DataSet.open(arguments.data, name), arguments.queries, arguments.repeats)
        curves[name], headline[name], ablation[name] = measured
        print(f"{name}: FAISS's last setting has recall {curves[name][FAISS][-1].recall:.3f}")
    print_table("Speed", headline)
    print_table("Times FAISS HNSW", ablation)
    draw(curves, arguments.plot)


if __name__ == "__main__":
    main()
