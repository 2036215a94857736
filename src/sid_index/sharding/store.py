"""One shard in memory, and the folder that can give it back: a checkpoint and a journal.

Every change has a ticket, from a count that only rises, and files are named after tickets.
"""

import shutil
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sid_index.core.changes import added, removed
from sid_index.core.state import State
from sid_index.core.upkeep import maintained
from sid_index.engines import saving
from sid_index.engines.graph import GraphEngine
from sid_index.hosts.adapter import require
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


@dataclass(frozen=True)
class _Change:
    after: int  # the ticket of the change before
    labels: Labels
    rows: Floats | None  # None removes the labels


@dataclass(frozen=True)
class _Measured:
    values: Floats


declare(_Change, after="after", labels="labels", rows="rows")
declare(_Measured, values="values")


class Store:
    core: GraphEngine
    values: Floats  # the structural ID, across shards, of the first so many live rows

    def __init__(self, folder: Path, mmap: bool = False) -> None:
        self._folder, self._mmap, self._lock = folder, mmap, threading.RLock()
        self._ticket, self._entries, self._journalled = -1, 0, 0
        self._recovered = False
        self._distinct: Distinct | None = None
        self.draft: Any = None  # of structural ID, while it is measured

    @property
    def distinct(self) -> Distinct:
        state, distinct = self.core.settled(), self._distinct
        if distinct is None or distinct.state is not state:
            distinct = self._distinct = Distinct.of(state)
        return distinct

    def size(self) -> int:
        return self.core.state.live_count

    def unmeasured(self) -> int:
        return self.size() - len(self.values)

    def labels(self) -> Labels:
        state = self.core.state
        return state.labels[state.live_in_order]

    def count(self, labels: Labels) -> int:
        return int(np.isin(self.labels(), labels).sum())

    def check_folder(self) -> None:
        if not self._folder.parent.is_dir():
            raise ShardError(
                f"An actor cannot see {self._folder.parent}. On a cluster, pass as folder= a "
                "folder that all the machines share."
            )

    def create(self, state: State, blueprint: Blueprint) -> None:
        self._hold(GraphEngine(state), blueprint, np.empty(0, np.float32), 0)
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

    def change(self, ticket: int, labels: Labels, rows: Floats | None) -> bool:
        """Add rows, or remove labels, once only and durably. True if the shard was refitted."""
        with self._lock:
            if ticket <= self._ticket:
                return False
            change, before = _Change(self._ticket, labels, rows), self.core.state
            state, values = self._changed(change)
            write_record(self._folder / f"{ticket}.change", change)
            self._take(state, values, ticket, len(labels))
            refitted = state.fits != before.fits
            long = (
                self._entries > _MOST_ENTRIES or self._journalled > _MOST_JOURNALLED * self.size()
            )
            if refitted or long:
                self._checkpoint()
            return refitted

    def keep_values(self, values: Floats) -> None:
        """They are worth a file only beside a checkpoint; otherwise a restart measures again."""
        with self._lock:
            self.values = values
            if self._entries == 0:
                write_record(self._folder / f"{self._ticket}.values", _Measured(values))

    def _changed(self, change: _Change) -> tuple[State, Floats]:
        state, values = self.core.state, self.values
        if change.rows is None:
            gone = np.isin(self.labels(), change.labels)
            changed = removed(state, change.labels)
            values = values[~gone[: len(values)]]
        else:
            changed = added(state, self._codec.encode(change.rows), change.labels)
        changed = maintained(changed)
        return changed, values if changed.fits == state.fits else values[:0]

    def _hold(self, engine: Any, blueprint: Blueprint, values: Floats, ticket: int) -> None:
        self.core, self._blueprint = engine, blueprint
        self._codec, self.values = codec_for(blueprint), values
        self._ticket, self._entries, self._journalled = ticket, 0, 0

    def _take(self, state: State, values: Floats, ticket: int, rows: int) -> None:
        self.core.state, self.values, self._ticket, self._distinct = state, values, ticket, None
        self._entries, self._journalled = self._entries + 1, self._journalled + rows

    def _write(self, folder: Path, ticket: int) -> None:
        folder.mkdir(exist_ok=True)
        write_record(folder / f"{ticket}.values", _Measured(self.values))
        with replacing(folder / f"{ticket}.sid") as draft, draft.open("wb") as file:
            saving.write(file, self.core, self._blueprint)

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
            change = read_record(self._folder / f"{ticket}.change", _Change)
            require(change.after == self._ticket, "its journal has a gap")
            self._take(*self._changed(change), ticket, len(change.labels))
        self._recovered = True

    def _tickets(self, kind: str) -> list[int]:
        return [int(path.stem) for path in self._folder.glob(f"*.{kind}")]

    def _lost(self, reason: str) -> ShardError:
        return ShardError(
            f"The shard in {self._folder} cannot be recovered. Put its files back, or load a "
            f"saved index. {reason}"
        )
