"""One shard in memory, and the folder that can give it back: a checkpoint and a journal.

Every change has a ticket, from a count that only rises, and files are named after tickets.
"""

import shutil
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.attributes.values import Values
from sid_index.composite.parts import Places
from sid_index.core.slots import prepared
from sid_index.core.state import State
from sid_index.engines import saving
from sid_index.engines.graph import GraphEngine
from sid_index.hosts.adapter import Codec, require
from sid_index.hosts.contents import Blueprint, Labels
from sid_index.hosts.reading import codec_for
from sid_index.search.vectors import Floats
from sid_index.sharding.distinct import Distinct
from sid_index.sharding.files import read_record, write_record
from sid_index.storage.atomic import replacing
from sid_index.storage.records import declare

_MOST_ENTRIES = 4096  # in the journal
_MOST_JOURNALLED = 1 / 8  # of the rows, so that a restart is quick


class ShardError(RuntimeError):
    """A shard that was needed could not be used."""


def _no_labels() -> Labels:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Change:
    """The rows of `removed` go. Then `labels` get these rows, if any, and these attributes."""

    removed: Labels = field(default_factory=_no_labels)
    labels: Labels = field(default_factory=_no_labels)
    rows: Floats | None = None
    attributes: Mapping[str, Values] | None = None


@dataclass(frozen=True)
class _Entry:
    after: int  # the ticket of the change before
    change: Change


@dataclass(frozen=True)
class _Measured:
    values: Floats


declare(_Entry, after="after", change="change")
declare(Change, removed="removed", labels="labels", rows="rows", attributes="attributes")
declare(Values, form="form", has_lists="has_lists", starts="starts", keys="keys", words="words")
declare(_Measured, values="values")


class Store:
    """A `composite.parts.Part`."""

    engine: GraphEngine
    _codec: Codec
    _fits: int  # the engine's count of them, at the last change
    values: Floats  # the structural ID, across shards, of the first so many live rows

    def __init__(self, folder: Path, mmap: bool = False) -> None:
        self._folder, self._mmap, self._lock = folder, mmap, threading.RLock()
        self._ticket, self._entries, self._journalled = -1, 0, 0
        self._recovered = False
        self._distinct: Distinct | None = None
        self.draft: Any = None  # of structural ID, while it is measured

    @property
    def distinct(self) -> Distinct:
        """It is kept while structural ID is measured, and no longer, since it holds a state."""
        state, distinct = self.engine.settled(), self._distinct
        if distinct is None or distinct.state is not state:
            distinct = self._distinct = Distinct.of(state)
        return distinct

    def projected(self, queries: Floats) -> tuple[Floats, None]:
        return queries, None

    def unprojected(self, rows: Floats) -> Floats:
        return rows

    def hardness(self, state: State, places: Places) -> Floats:
        """Structural ID: across shards, or else as this shard alone has it."""
        values, hardness = self.values, state.structural_id[state.live_in_order[places]]
        known = places < len(values)
        hardness[known] = values[places[known]]
        return hardness

    def size(self) -> int:
        return self.engine.count()

    def unmeasured(self) -> int:
        return self.size() - len(self.values)

    def labels(self) -> Labels:
        return self.engine.labels()

    def holdings(self, labels: Labels) -> NDArray[np.int64]:
        """For each live row that has one of the labels, its place among them."""
        places, hidden = self.engine.find(labels.copy())
        return places[~hidden]

    def attributes_of(self, labels: Labels) -> dict[str, list[Any]]:
        """Of the newest row of each label. All of them are held here."""
        state, newest = self.engine.state, np.empty(len(labels), np.int64)
        places, rows = state.find(labels.copy())
        newest[places] = rows
        return state.attributes.values_of(newest)

    def check_folder(self) -> None:
        if not self._folder.parent.is_dir():
            raise ShardError(
                f"An actor cannot see {self._folder.parent}. On a cluster, pass as folder= a "
                "folder that all the machines share."
            )

    def create(self, state: State, blueprint: Blueprint) -> None:
        self._hold(GraphEngine(prepared(state)), blueprint, np.empty(0, np.float32), 0)
        self._write(self._folder, 0)
        self._recovered = True

    def export(self, folder: Path) -> None:
        with self._lock:
            self._write(folder, 0)

    def restore(self, exported: Path, verify: bool) -> None:
        """Start from a copy, so that later changes to either leave the other alone."""
        self._folder.mkdir(exist_ok=True)
        for name in ("0.values", "0.sid"):
            shutil.copyfile(exported / name, self._folder / name)
        self._read(verify)

    def recover(self, acknowledged: int | None) -> None:
        """After a restart, read the folder. Never serve without an acknowledged change."""
        if acknowledged is None:
            return
        if not self._recovered:
            with self._lock:
                try:
                    if not self._recovered:
                        self._read(verify=False)
                except (OSError, ValueError) as error:
                    raise self._lost(str(error)) from error
        if self._ticket < acknowledged:
            raise self._lost("Its latest changes are missing.")

    def change(self, ticket: int, change: Change) -> bool:
        """Apply it once only, and durably. True if the shard was refitted since the last one."""
        with self._lock:
            if ticket <= self._ticket:
                return False
            fits, entry = self._fits, self._folder / f"{ticket}.change"
            write_record(entry, _Entry(self._ticket, change))
            try:
                self._apply(ticket, change)
            except BaseException:
                entry.unlink()
                raise
            refitted, most_rows = self._fits != fits, _MOST_JOURNALLED * self.size()
            if refitted or self._entries > _MOST_ENTRIES or self._journalled > most_rows:
                self._checkpoint()
            return refitted

    def keep_values(self, values: Floats) -> None:
        """They are worth a file only beside a checkpoint; otherwise a restart measures again."""
        with self._lock:
            self.values, self._distinct = values, None
            if self._entries == 0:
                write_record(self._folder / f"{self._ticket}.values", _Measured(values))

    def _apply(self, ticket: int, change: Change) -> None:
        engine, values, self._distinct = self.engine, self.values, None
        removed, labels = change.removed.copy(), change.labels.copy()  # Ray's are read-only
        if len(removed):
            values = values[~np.isin(self.labels()[: len(values)], removed)]
        if change.rows is not None:
            rows = self._codec.encode(change.rows)
            engine.add(rows, labels, change.attributes, removed if len(removed) else None)
        elif change.attributes is not None:
            engine.set_attributes(labels, change.attributes)
        else:
            engine.remove(removed)
        fits = engine.state.fits  # after so many changes that it refits, all are measured anew
        self.values, self._fits = values if fits == self._fits else values[:0], fits
        self._ticket, self._entries = ticket, self._entries + 1
        self._journalled += len(removed) + len(labels)

    def _hold(self, engine: Any, blueprint: Blueprint, values: Floats, ticket: int) -> None:
        self.engine, self._blueprint, self._fits = engine, blueprint, engine.state.fits
        self._codec, self.values = codec_for(blueprint), values
        self._ticket, self._entries, self._journalled = ticket, 0, 0

    def _write(self, folder: Path, ticket: int) -> None:
        folder.mkdir(exist_ok=True)
        write_record(folder / f"{ticket}.values", _Measured(self.values))
        with replacing(folder / f"{ticket}.sid") as draft, draft.open("wb") as file:
            saving.write(file, self.engine, self._blueprint)

    def _checkpoint(self) -> None:
        self._write(self._folder, self._ticket)
        self._entries = self._journalled = 0
        current = {f"{self._ticket}.sid", f"{self._ticket}.values"}
        for path in self._folder.iterdir():
            if path.name not in current:
                path.unlink()

    def _read(self, verify: bool) -> None:
        start = max(self._tickets("sid"), default=0)
        with (self._folder / f"{start}.sid").open("rb") as file:
            saved = saving.read(file, self._mmap, verify)
        self._hold(*saved, read_record(self._folder / f"{start}.values", _Measured).values, start)
        require(len(self.values) <= self.size(), "a shard has more values than rows")
        for ticket in sorted(each for each in self._tickets("change") if each > start):
            entry = read_record(self._folder / f"{ticket}.change", _Entry)
            require(entry.after == self._ticket, "its journal has a gap")
            self._apply(ticket, entry.change)
        self._recovered = True

    def _tickets(self, kind: str) -> list[int]:
        return [int(path.stem) for path in self._folder.glob(f"*.{kind}")]

    def _lost(self, reason: str) -> ShardError:
        return ShardError(
            f"The shard in {self._folder} cannot be recovered. Put its files back, or load a "
            f"saved index. {reason}"
        )
