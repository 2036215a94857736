"""A second Ray node on this machine, on loopback, and kept as private as the first."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import ray
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sid_index.sharding import cluster

PRIVATE = cluster._PRIVATE | cluster._NO_HTTP
LOOPBACK = {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


class SecondNode:
    def __init__(self, process):
        import psutil  # Ray's own copy

        self._keeper, self._gone = psutil.Process(process.pid), psutil.NoSuchProcess
        self._is_killed = False

    def processes(self):
        return [self._keeper, *self._keeper.children(recursive=True)]

    def addresses(self):
        """At both ends of every open socket."""
        found = set()
        for process in self.processes():
            with suppress(self._gone):
                ends = (end for each in process.net_connections() for end in each[3:5])
                found |= {end.ip for end in ends if end}
        return found

    def kill(self):
        """As a loss of power would: no process can tell the cluster."""
        processes, self._is_killed = [] if self._is_killed else self.processes(), True
        for stop in ("suspend", "kill"):
            for process in processes:
                with suppress(self._gone):
                    getattr(process, stop)()


def await_work_on(node_id):
    """The first node hears of another only a moment after that has started."""
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    task = ray.remote(num_cpus=0, scheduling_strategy=there)(lambda: None)
    for _ in range(100):
        with suppress(ray.exceptions.TaskUnschedulableError):
            return ray.get(task.remote(), timeout=60)
        time.sleep(0.1)
    raise TimeoutError("The second node never joined.")


@contextmanager
def second_node():
    command = [sys.executable, "-P", __file__, ray.get_runtime_context().gcs_address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | PRIVATE, **pipes) as process:
        node = SecondNode(process)
        try:
            node.id = next(line for line in process.stdout if line.startswith("id ")).split()[1]
            await_work_on(node.id)
            yield node
        finally:
            node.kill()


if __name__ == "__main__":
    assert os.environ.items() >= PRIVATE.items(), "Ray would reach for other addresses"
    options = RayParams(
        gcs_address=sys.argv[1],
        node_ip_address="127.0.0.1",
        num_cpus=1,
        num_gpus=0,
        resources={"TPU": 0},  # describing a TPU takes a metadata request
        object_store_memory=100 << 20,
    )
    own = Node(options, head=False)
    print("id", own.node_id, flush=True)
    sys.stdin.read()
