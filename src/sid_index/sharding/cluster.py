"""Reaching Ray: the caller's own, the cluster at RAY_ADDRESS, or else a private local one."""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryFile
from typing import Any

try:
    import ray
    from ray._private import ray_constants
except ImportError as error:
    raise ImportError("Shards need Ray. Install sid-index with its extra 'ray'.") from error

from sid_index.sharding import local_ray

_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: loopback, and no other address
    "RAY_USAGE_STATS_ENABLED": "0",
}
# Even with its statistics off, Ray asks cloud metadata addresses where it runs, and no setting of
# its own stops that. With a proxy that names no host, those requests fail before a socket opens.
_NO_HTTP = {"http_proxy": "http://", "https_proxy": "http://", "no_proxy": "localhost"}

_lock = threading.RLock()  # collecting a forgotten index takes it too
_users = 0
_ours = ExitStack()  # undoes a connection that we made


@contextmanager
def connected() -> Iterator[None]:
    """Keep Ray available. A Ray that we started is shut down when its last user leaves."""
    global _users
    with _lock:
        if not ray.is_initialized():
            _connect()
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _ours.close()


def session() -> str | None:
    """Tells this connection to Ray from any other that the process had or will have."""
    return ray.get_runtime_context().get_worker_id() if ray.is_initialized() else None


def is_one_machine() -> bool:
    nodes = {node["NodeID"] for node in ray.nodes()}
    return nodes == {ray.get_runtime_context().get_node_id()}


def cores() -> int:
    return int(ray.cluster_resources().get("CPU", 1))


def _connect() -> None:
    with ExitStack() as undo:
        if address := os.environ.get("RAY_ADDRESS"):
            _join(address)
        else:
            _join_local(undo.enter_context(_local_ray()))
        undo.callback(_disconnect, session())
        _ours.callback(_close_in, os.getpid(), undo.pop_all())


def _close_in(process: int, connection: ExitStack) -> None:
    if os.getpid() == process:  # a forked child leaves its parent's Ray alone
        connection.close()


def _disconnect(ours: str | None) -> None:
    if session() == ours:
        ray.shutdown()


def _join(address: str, **options: Any) -> None:
    """`ray.init`, without taking over the program's breakpoints and its SIGTERM."""
    debugger, handler = os.environ.get("PYTHONBREAKPOINT"), signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.WARNING, **options)
    finally:
        os.environ.pop("PYTHONBREAKPOINT", None)
        if debugger is not None:
            os.environ["PYTHONBREAKPOINT"] = debugger
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _join_local(address: str) -> None:
    proxies = {name: os.environ.get(name, os.environ.get(name.upper(), "")) for name in _NO_HTTP}
    # Otherwise Ray swaps loopback for the address that routes to a public DNS server. It reads the
    # setting from the environment only on import.
    usual, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        _join(address, runtime_env={"env_vars": proxies})  # the caller's tasks get its proxies
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = usual


@contextmanager
def _local_ray() -> Iterator[str]:
    """The address of a Ray in a process of its own, which also ends if this one is killed."""
    with (
        TemporaryFile("w+", errors="replace") as errors,
        subprocess.Popen(
            [sys.executable, "-P", local_ray.__file__],
            env=os.environ | _PRIVATE | _NO_HTTP,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,  # Ctrl-C is for the caller
        ) as process,
    ):
        try:
            for line in process.stdout or ():
                if line.startswith(local_ray.ANNOUNCEMENT):
                    yield line.removeprefix(local_ray.ANNOUNCEMENT).strip()
                    return
            errors.seek(0)
            raise RuntimeError(
                "A local Ray could not start. Start one yourself, and set RAY_ADDRESS to its "
                f"address. Ray said:\n{errors.read()[-2000:]}"
            )
        finally:
            process.terminate()  # closing its input is not enough: a forked child holds that too
