"""One Ray actor for each shard. Ray restarts an actor that dies, and repeats its calls."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ray

from sid_index.composite.parts import Calls, Job, Parts
from sid_index.kernels.threads import using_threads
from sid_index.sharding.cluster import session
from sid_index.sharding.compiling import compile_in_turns
from sid_index.sharding.store import ShardError, Store

_RETRIES = 4  # of one call, so that a call that itself kills its actor comes to an end
_PATIENCE = 180  # seconds, for Ray to move an actor off a machine that has died
_AT_ONCE = 8  # calls in an actor, which must answer its peers while it waits for them


class Shard:
    """The actor. It holds only what its folder can give back."""

    def __init__(self, folder: Path, threads: int, mmap: bool) -> None:
        self._threads, self._store = threads, Store(folder, mmap)
        compile_in_turns(folder.with_name(f"{ray.get_runtime_context().get_node_id()}.compiling"))

    def run(self, job: Job, *arguments: Any) -> Any:
        with using_threads(self._threads):
            return job(*arguments)

    def serve(self, acknowledged: int | None, job: Job, *arguments: Any) -> Any:
        with using_threads(self._threads):
            self._store.recover(acknowledged)
            return job(self._store, *arguments)


class Fleet(Parts):
    """The actors, as the driver and their peers see them."""

    clock = staticmethod(time.perf_counter)  # the caller's thread only waits

    def __init__(
        self, folder: Path, shards: int, threads: int, options: Mapping[str, Any], mmap: bool
    ) -> None:
        kind = ray.remote(Shard).options(
            # Ray places an actor at random unless it reserves something, so it reserves a byte.
            **{"num_cpus": 0, "memory": 1, "scheduling_strategy": "SPREAD", **options},
            max_restarts=-1,
            max_task_retries=_RETRIES,
            max_concurrency=_AT_ONCE,
        )
        self.actors = [kind.remote(folder / str(shard), threads, mmap) for shard in range(shards)]
        self.tickets: list[int | None] = [None] * shards  # of the last acknowledged changes
        self._session = session()

    def __len__(self) -> int:
        return len(self.tickets)

    def ask(self, job: Job, calls: Calls) -> dict[int, Any]:
        """Run `job(store, *arguments)` in some shards at once. All answer, or this raises."""
        self._check_open()

        def send(shard: int) -> Any:
            return self.actors[shard].serve.remote(self.tickets[shard], job, *calls[shard])

        pending, answers = {shard: send(shard) for shard in calls}, {}
        for shard, result in pending.items():
            try:
                answers[shard] = answer_of(result, shard)
            except ShardError as error:
                if not isinstance(error.__cause__, ray.exceptions.ActorUnavailableError):
                    raise
                self._await(shard)
                answers[shard] = answer_of(send(shard), shard)
        return answers

    def fill(self, job: Job, calls: Calls) -> list[Any]:
        """Ask for a job that gives every shard its first contents."""
        answers = self.ask(job, calls)
        self.tickets = [0] * len(self)
        return list(answers.values())

    def start(self, turn: int, job: Job, *arguments: Any, results: int = 1) -> Any:
        """Start `job(*arguments)` in the actor whose turn it is, and give Ray's references."""
        method = self.actors[turn % len(self)].run
        return method.options(num_returns=results).remote(job, *arguments)

    def spread(self, job: Job, calls: list[tuple[Any, ...]]) -> list[Any]:
        """The answers to many calls that need no shard, with one call in each actor at a time."""
        answers = []
        for first in range(0, len(calls), len(self)):
            wave = calls[first : first + len(self)]
            pending = [self.start(turn, job, *arguments) for turn, arguments in enumerate(wave)]
            answers += [answer_of(result, turn) for turn, result in enumerate(pending)]
        return answers

    def close(self) -> None:
        actors, self.actors = self.actors, []
        for actor in actors if session() == self._session else ():
            ray.kill(actor)

    def _await(self, shard: int) -> None:
        """Ray uses up a call's retries long before it takes a silent machine for dead."""
        ping = self.actors[shard].run.options(max_task_retries=-1).remote(bool)
        answer_of(ping, shard, _PATIENCE)

    def _check_open(self) -> None:
        if not self.actors or not ray.is_initialized():
            raise ShardError(
                "The sharded index is closed, or Ray was shut down. Build or load it again."
            )


def answer_of(result: Any, shard: int, seconds: float | None = None) -> Any:
    """Wait for a result. An error in the shard is raised as itself."""
    try:
        return ray.get(result, timeout=seconds)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise ShardError(
            f"Shard {shard} did not answer, and Ray could not bring it back. Check the memory and "
            "the logs of its machine, and call again."
        ) from error
