"""One Ray actor for each shard. Ray restarts an actor that dies, and repeats its calls."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ray

from sid_index.kernels.threads import using_threads
from sid_index.sharding.cluster import session
from sid_index.sharding.store import ShardError, Store

Job = Callable[..., Any]
Calls = Mapping[int, tuple[Any, ...]]  # the arguments for each shard that is asked

_RETRIES = 4  # of one call, so that a call that itself kills its actor comes to an end
_AT_ONCE = 8  # calls in an actor, which must answer its peers while it waits for them


class Shard:
    """The actor. It holds only what its folder can give back."""

    def __init__(self, folder: Path, threads: int, mmap: bool) -> None:
        self._threads, self._store = threads, Store(folder, mmap)

    def run(self, job: Job, *arguments: Any) -> Any:
        with using_threads(self._threads):
            return job(*arguments)

    def serve(self, acknowledged: int | None, job: Job, *arguments: Any) -> Any:
        with using_threads(self._threads):
            self._store.recover(acknowledged)
            return job(self._store, *arguments)


class Fleet:
    """The actors, as the driver and their peers see them."""

    def __init__(
        self, folder: Path, shards: int, threads: int, options: Mapping[str, Any], mmap: bool
    ) -> None:
        kind = ray.remote(Shard).options(
            **{"num_cpus": 0, "scheduling_strategy": "SPREAD", **options},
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
        pending = {
            shard: self.actors[shard].serve.remote(self.tickets[shard], job, *arguments)
            for shard, arguments in calls.items()
        }
        return {shard: answer_of(result, shard) for shard, result in pending.items()}

    def ask_all(self, job: Job, *arguments: Any) -> list[Any]:
        return list(self.ask(job, dict.fromkeys(range(len(self)), arguments)).values())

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

    def _check_open(self) -> None:
        if not self.actors or not ray.is_initialized():
            raise ShardError(
                "The sharded index is closed, or Ray was shut down. Build or load it again."
            )


def answer_of(result: Any, shard: int) -> Any:
    """Wait for a result. An error in the shard is raised as itself."""
    try:
        return ray.get(result)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise ShardError(
            f"Shard {shard} did not answer, and Ray could not bring it back. Check the memory and "
            "the logs of its machine, and call again."
        ) from error
