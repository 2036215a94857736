"""What the other engine would give, measured by augmenting a copy of the host with it."""

from dataclasses import replace
from typing import Any

import numpy as np

from sid_index.api.augment import augment
from sid_index.engines.registry import ENGINES, name_of
from sid_index.hosts.contents import Contents
from sid_index.hosts.reading import write_host
from sid_index.index.base import Index
from sid_index.progress import stage
from sid_index.report.comparison import trials_of_index
from sid_index.report.host_search import on_one_thread, only_rows
from sid_index.report.records import Comparison, EngineTrial

MOST_POINTS = 250_000
_REPEATS = 2


def compare_engines(
    index: Index, host: Contents, compared: Comparison, queries: Any
) -> tuple[EngineTrial, ...]:
    """Each engine at the index's recall target, its own first, where there is a real choice.

    There is none for a graph or flat host under the graph engine. A host with more than
    MOST_POINTS is cut to a random part, which only inverted lists can bear.
    """
    own, settings, count = name_of(index._engine), index._engine.settings, len(host.labels)
    has_lists = compared.host is not None and compared.host.knob == "nprobe"
    is_cut = count > MOST_POINTS
    if not has_lists and (is_cut or own == "graph"):
        return ()
    if is_cut:
        order = np.random.default_rng(settings.seed).permutation(count)
        host = only_rows(host, order < MOST_POINTS)
    names = [own, *(name for name in ENGINES if name != own)]
    indexes = [index if name == own and not is_cut else _made(index, host, name) for name in names]
    trials = [trials_of_index(each, queries, compared.k) for each in indexes]
    with stage("Comparing the engines"), on_one_thread():
        for _ in range(_REPEATS):  # in turns, so that all meet the same load
            for each in trials:
                each.repeat(settings.recall)
    return tuple(
        EngineTrial(
            engine=name,
            points=(points := made._engine.count()),
            bytes_per_point=made.stats()["bytes"] / points,
            score=each.at(settings.recall).overall,
        )
        for name, made, each in zip(names, indexes, trials, strict=True)
    )


def _made(index: Index, host: Contents, engine: str) -> Index:
    settings = index._engine.settings
    plain = write_host(replace(host, labels=np.arange(len(host.labels))))
    originals = None
    if not host.blueprint.settings.get("holds_codes", True):
        originals = index._codec.to_outside(host.vectors.take(slice(None)))
    made: Index = augment(
        plain,
        engine=engine,
        vectors=originals,
        recall=settings.recall,
        partitions=settings.partitions,
        estimator=settings.estimator,
        seed=settings.seed,
        progress=False,
    )
    return made
