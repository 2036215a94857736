"""The present state of an index. It takes changes one at a time, and starts the upkeep they need.

Upkeep works on a snapshot in another thread. A refit then repeats the changes made meanwhile.
"""

import logging
import os
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sid_index.core.background import Task
from sid_index.core.changes import settled
from sid_index.core.refitting import refitted
from sid_index.core.slots import without_waypoints
from sid_index.core.state import State
from sid_index.core.upkeep import Review, isolated, reason_to_refit, reviewed, wants_review
from sid_index.kernels.threads import thread_count

Change = Callable[[State], State]

# From the share of rows changed during upkeep to a change's wait, in times its own duration.
# The steep part is reached only if upkeep is starved of CPU time.
_GIVING_WAY = (1 / 32, 1 / 16, 1 / 5, 1 / 2), (0, 10, 10, 150)
_MOST_HELD = 1 / 64  # the share of slots
_FIXED_LEAD = 1 / 8  # without `adapt`, the share after which a change waits for the result
_RETRY_AFTER = 1 / 8  # the share of rows that must change after upkeep has failed

_log = logging.getLogger("sid_index")
_keepers: "weakref.WeakSet[Keeper]" = weakref.WeakSet()


@dataclass
class _Job:
    task: Task
    refit: str | None  # the reason for it; None for a review
    held: int  # rows when it began
    lead: int = 0  # rows that have changed since it began
    tuned: Any = None
    started: float = field(default_factory=time.perf_counter)


class Keeper:
    """Searches read `state` once and need no lock. A change replaces it whole, or not at all."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.upkeep_counts = {"refits": 0, "recalibrations": 0, "failures": 0}
        self._pause = 0.0  # rows that must change before upkeep is tried again
        self._reset_threads()
        _keepers.add(self)

    def _reset_threads(self) -> None:
        self.lock = threading.RLock()
        self._job: _Job | None = None

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    def update(self, change: Change, rows: int = 0) -> bool:
        """Apply a function that adds or removes so many `rows`. False if it changed nothing."""
        with self.lock:
            started, before = time.perf_counter(), self.state
            if (state := change(before)) is before:
                return False
            self._publish(state, change)
            if state.fits != before.fits:
                self._note(
                    "refits", "the change was larger than the rest", started, self._tuned(state)
                )
            elif rows and state.ledger.watched_count > rows + _MOST_HELD * state.held_count:
                self._on_slots_held()
            del before, state  # a state that is held keeps slots from being reused
            if self._job is not None:
                self._give_way(self._job, rows, time.perf_counter() - started)
            elif rows:
                self._pause -= rows
                if self._pause <= 0:
                    self._start_upkeep()
        return True

    def settled(self) -> State:
        """The state, with every row's structural ID measured."""
        if (state := self.state).pending:
            with self.lock:
                self.update(settled)
                state = self.state
        return state

    def finish_upkeep(self) -> None:
        """Other threads may go on changing rows, so this ends after so many rounds."""
        for _ in ("the present job", "a review", "a refit"):
            with self.lock:
                if self._job is None:
                    self._start_upkeep()
                if (job := self._job) is None:
                    break
            job.task.wait()
            with self.lock:
                self._finish(job)
            if job.task.error:
                break
        self.mend()

    def mend(self) -> None:
        """Measure every new row, and take every removed one out of the graph."""
        self.update(lambda state: without_waypoints(settled(state)))

    def _tuned(self, state: State) -> Any:
        """For subclasses: slow work on a state with a new table, before it comes into use."""

    def _on_new_table(self, tuned: Any) -> None:
        """For subclasses, with the result of that work."""

    def _on_slots_held(self) -> None:
        """For subclasses, while old states keep many slots from being reused."""

    def _publish(self, state: State, change: Change) -> None:
        # Cut short anywhere, this drops the job, which could otherwise miss the change.
        job, self._job = self._job, None
        is_refitted, self.state = state.fits != self.state.fits, state
        if job is not None and is_refitted:
            job.task.cancel()
        elif job is not None:
            if job.refit:
                job.task.add(change)
            self._job = job

    def _start_upkeep(self) -> None:
        state = self.state
        if not (reason := reason_to_refit(state)) and not wants_review(state):
            return
        snapshot = state if state.settings.adapt else isolated(state)
        # The other cores are for searches.
        task = Task(snapshot, max(thread_count() // 2, 1), _weakly(self._on_idle))
        job, tune = _Job(task, reason, max(state.held_count, 1)), _weakly(self._tuned)

        def work(snapshot: State) -> State | Review:
            result = refitted(snapshot) if reason else reviewed(snapshot)
            if fresh := result if isinstance(result, State) else result.recalibrated:
                job.tuned = tune(fresh)
            return result

        task.add(work)
        if not reason:  # most of what `merged` would otherwise do under the lock
            task.add(_weakly(self._following))
        self._job = job

    def _following(self, review: Review) -> Review:
        return review.following(self.state) if self.state.fits == review.snapshot.fits else review

    def _give_way(self, job: _Job, rows: int, seconds: float) -> None:
        """Changes that outran upkeep would fill memory, so each then waits in proportion to itself.

        Without `adapt`, answers may not depend on timing: the result comes in at a fixed point.
        """
        job.lead += rows
        if self.state.settings.adapt:
            times = np.interp(job.lead / job.held, *_GIVING_WAY) if rows else 0
            if job.task.wait(float(times) * seconds):
                self._finish(job)
        elif job.lead > _FIXED_LEAD * self.state.held_count:
            self._finish(job)

    def _on_idle(self, task: Task) -> None:
        if self.state.settings.adapt and not task.cancelled:
            with self.lock:
                if self._job is not None and self._job.task is task and task.wait(0):
                    self._finish(self._job)
                    if not task.error:
                        self._start_upkeep()

    def _finish(self, job: _Job) -> None:
        if job is not self._job:
            return
        task = job.task
        task.wait()
        self._job, result, task.value = None, task.value, None
        if task.error is not None:
            self.upkeep_counts["failures"] += 1
            self._pause = _RETRY_AFTER * self.state.held_count
            _log.error(
                "Upkeep failed. Nothing is lost, and it will be tried again.", exc_info=task.error
            )
        elif task.cancelled:
            return
        elif job.refit:
            self.state = result
            self._note("refits", job.refit, job.started, job.tuned)
        else:
            self.state = result.merged(self.state)
            if result.recalibrated is not None:
                self._note("recalibrations", result.reason, job.started, job.tuned)

    def _note(self, kind: str, reason: str, started: float, tuned: Any) -> None:
        self.upkeep_counts[kind] += 1
        self._on_new_table(tuned)
        done, seconds = (
            "Refitted" if kind == "refits" else "Recalibrated",
            time.perf_counter() - started,
        )
        _log.info("%s %d rows in %.2f s, because %s.", done, self.state.held_count, seconds, reason)


def _weakly(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Upkeep does not keep an index alive."""
    reference = weakref.WeakMethod(method)
    return lambda argument: (alive := reference()) and alive(argument)


def _after_fork() -> None:
    """A child lacks its parent's other threads, and may find a change of theirs half made."""
    for keeper in list(_keepers):
        directory = vars(keeper.state).get("directory")
        is_whole = directory is None or not directory.is_in_use
        keeper.state = keeper.state.evolved() if is_whole else replace(keeper.state)
        keeper._reset_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
