"""The present state of the host engine. It takes changes one by one, and refits when they add up.

A refit works on a copy in another thread, and then repeats the changes made meanwhile.
"""

import logging
import os
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import replace

from sid_index.core.background import Task
from sid_index.kernels.threads import thread_count
from sid_index.steering.changes import compacted
from sid_index.steering.fitting import fitted
from sid_index.steering.state import SteeredState

Change = Callable[[SteeredState], SteeredState]

_REFIT_AFTER = 1 / 4  # the share of rows that may be added or removed
_SLACK = 256  # rows, so that small indexes are not refitted at every change

_log = logging.getLogger("sid_index")
_keepers: "weakref.WeakSet[Keeper]" = weakref.WeakSet()


def refitted(state: SteeredState) -> SteeredState:
    state = compacted(state, state.held_rows())
    return replace(state, fit=fitted(state), changed=0)


class Keeper:
    """Searches read `state` once and need no lock. A change replaces it whole, or not at all."""

    def __init__(self, state: SteeredState) -> None:
        self.state, self.upkeep_counts = state, {"refits": 0, "recalibrations": 0, "failures": 0}
        self._excused = 0  # changed rows that a failed refit leaves out of the count
        self._reset_threads()
        _keepers.add(self)

    def _reset_threads(self) -> None:
        self.lock, self._started = threading.RLock(), 0.0
        self._task: Task | None = None

    def update(self, change: Change) -> None:
        with self.lock:
            state = change(self.state)
            # Cut short anywhere, this drops the refit, which could otherwise miss the change.
            task, self._task, self.state = self._task, None, state
            if task is not None:
                task.add(change)
                self._task = task
            elif self._wants_refit():
                self._start_refit()

    def finish_upkeep(self) -> None:
        for _ in ("the present refit", "one for the changes made meanwhile"):
            with self.lock:
                if self._task is None and self._wants_refit():
                    self._start_refit()
                task = self._task
            if task is not None:
                task.wait()
                self._finish(task)

    def _on_refit(self) -> None:
        """For subclasses."""

    def _wants_refit(self) -> bool:
        return self.state.changed - self._excused > _REFIT_AFTER * self.state.count + _SLACK

    def _start_refit(self) -> None:
        reference, self._started = weakref.ref(self), time.perf_counter()

        def on_idle(task: Task) -> None:  # upkeep does not keep an index alive
            if (keeper := reference()) is not None and task.wait(0):
                keeper._finish(task)

        self._task = task = Task(self.state, max(thread_count() // 2, 1), on_idle)
        task.add(refitted)
        if not self.state.settings.adapt:  # answers may not depend on timing
            self._finish(task)

    def _finish(self, task: Task) -> None:
        with self.lock:
            if task is not self._task:
                return
            task.wait()
            self._task, state, task.value = None, task.value, None
            if task.error is not None:
                self.upkeep_counts["failures"] += 1
                self._excused = self.state.changed
                message = "Upkeep failed. Nothing is lost, and it will be tried again."
                _log.error(message, exc_info=task.error)
            elif not task.cancelled:
                self.state, self._excused = state, 0
                self.upkeep_counts["refits"] += 1
                self._on_refit()
                seconds = time.perf_counter() - self._started
                _log.info(
                    "Refitted %d rows in %.2f s, because a quarter changed.", state.count, seconds
                )


def _after_fork() -> None:
    for keeper in list(_keepers):
        keeper._reset_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
