"""Reaching Ray: the caller's own, the cluster at RAY_ADDRESS, or else a private local one."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

try:
    import ray
except ImportError as error:
    raise ImportError("Shards need Ray. Install sid-index with its extra 'ray'.") from error

_OBJECT_STORE_BYTES = 1 << 29  # what does not fit spills to disk
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: loopback, and no other address
    "RAY_USAGE_STATS_ENABLED": "0",
}
# Even with its statistics off, Ray asks cloud metadata addresses where it runs, and no setting of
# its own stops that. With a proxy that names no host, those requests fail before a socket opens.
_NO_HTTP = {"http_proxy": "http://", "no_proxy": "localhost"}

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
    if address := os.environ.get("RAY_ADDRESS"):
        ray.init(address, logging_level=logging.WARNING)
    else:
        _start_local()
    _ours.callback(_disconnect, session())


def _disconnect(ours: str | None) -> None:
    if session() == ours:
        ray.shutdown()


def _start_local() -> None:
    proxies = {name: os.environ.get(name, os.environ.get(name.upper(), "")) for name in _NO_HTTP}
    # Ray reads the first of the private settings on import, which has happened by now.
    with (
        patch.dict(os.environ, _PRIVATE | _NO_HTTP),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        ray.init(
            "local",
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            num_gpus=0,
            resources={"TPU": 0},  # describing a TPU takes a metadata request
            runtime_env={"env_vars": proxies},  # tasks get the caller's proxies back
            logging_level=logging.WARNING,
        )
