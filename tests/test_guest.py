"""The library is a guest in its user's process, and leaves it as it found it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TWO_THREADS = {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}

FIRST_USED_AFTER_A_FORK = """
import os, signal, sys
import faiss, numpy as np

rows = np.random.default_rng(0).standard_normal((3000, 16), np.float32)
host = faiss.index_factory(16, "PCA8,IVF8,PQ4x4np")
host.train(rows)
host.add(rows)
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
signal.alarm(240)
import sid_index

for engine in ("graph", "auto"):
    index = sid_index.augment(host, engine=engine)
    index.add(rows[:2000])
    index.search(rows, 3)
    index.reconstruct_n(0, 2000)
    index.maintain()
    faiss.serialize_index(index)
sid_index.build(rows, "IVF8,SQ8")
sid_index.partitioned(rows[:600], 2)
sid_index.MultistepIndex(rows, lambda q, row: np.linalg.norm(rows[row] - q)).search(rows[0], 3)
"""


def run(*arguments, folder):
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment | TWO_THREADS, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]


def test_every_public_call_leaves_the_process_as_it_was(tmp_path):
    run("-P", Path(__file__).with_name("every_public_call.py"), folder=tmp_path)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_whose_parent_used_faiss_does_not_hang(tmp_path):
    run("-c", FIRST_USED_AFTER_A_FORK, folder=tmp_path)
