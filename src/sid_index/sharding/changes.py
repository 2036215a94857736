"""What each shard must do for a change to the whole index."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.attributes.values import Values, parse_columns
from sid_index.hosts.contents import Labels
from sid_index.search.vectors import Floats
from sid_index.sharding.fleet import Fleet
from sid_index.sharding.store import Change, Store

Changes = dict[int, Change]
Columns = Mapping[str, Values]
Holdings = dict[int, NDArray[np.int64]]  # per shard: for each of its rows, a place among the labels


def holdings_of(fleet: Fleet, labels: Labels) -> Holdings:
    """Of the shards that hold any of the labels."""
    return {at: held for at, held in enumerate(fleet.ask_all(Store.holdings, labels)) if len(held)}


def taken(columns: Columns | None, places: NDArray[Any]) -> Columns | None:
    return {name: each.take(places) for name, each in columns.items()} if columns else None


def additions(
    owners: NDArray[Any], labels: Labels, rows: Floats, columns: Columns | None
) -> Changes:
    shares = {shard: np.flatnonzero(owners == shard) for shard in np.unique(owners).tolist()}
    return {
        shard: Change(labels=labels[own], rows=rows[own], attributes=taken(columns, own))
        for shard, own in shares.items()
    }


def replacements(added: Changes, labels: Labels, holdings: Holdings) -> tuple[Changes, Changes]:
    """Two steps: the new rows arrive, and only then do old ones leave other shards."""
    arriving = {shard: replace(change, removed=change.labels) for shard, change in added.items()}
    leaving = {}
    for shard, places in holdings.items():
        gone = np.setdiff1d(labels[places], added.get(shard, Change()).labels)
        if len(gone):
            leaving[shard] = Change(removed=gone)
    return arriving, leaving


def attributes_of(fleet: Fleet, labels: Labels, holdings: Holdings) -> dict[str, Values]:
    """One value of each attribute for each label, which a row takes along to another shard."""
    distinct = {shard: np.unique(places) for shard, places in holdings.items()}
    calls = {shard: (labels[places],) for shard, places in distinct.items()}
    columns: dict[str, list[Any]] = {}
    for shard, found in fleet.ask(Store.attributes_of, calls).items():
        for name, values in found.items():
            column = columns.setdefault(name, [None] * len(labels))
            for place, value in zip(distinct[shard].tolist(), values, strict=True):
                column[place] = value
    return parse_columns(columns, len(labels))
