import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.experimental import jitclass
from scipy.spatial import KDTree

import sid_index.kernels.compiler
from sid_index.kernels.cpu import supported_instructions

DECODE = """
import numpy as np
from sid_index.search.vectors import Vectors
book = np.arange(256, dtype=np.float32).reshape(1, 256, 1)
print(Vectors(np.uint8([[7]]), book).take(np.array([0])).item())
"""


def python(*arguments, **environment):
    command, environment = [sys.executable, *map(str, arguments)], os.environ | environment
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


@pytest.mark.parametrize("instructions", supported_instructions())
def test_every_instruction_set_finds_the_true_neighbours(instructions, tmp_path):
    points = np.random.default_rng(0).standard_normal((3200, 13), np.float32)
    tree, queries = KDTree(points[200:]), points[:200]
    links = tree.query(tree.data, 33)[1][:, 1:].astype(np.int32)
    np.savez(tmp_path / "in.npz", rows=points[200:], queries=queries, links=links)
    script = Path(__file__).with_name("search_with_every_code.py")
    python(script, tmp_path / "in.npz", tmp_path / "out.npz", SID_INDEX_INSTRUCTIONS=instructions)

    found, truth = dict(np.load(tmp_path / "out.npz")), tree.query(queries, 10)[1]
    np.testing.assert_array_equal(found.pop("scan"), truth)
    for shape, rows in found.items():
        recall = (rows[:, :, None] == truth[:, None]).any(axis=2).mean()
        assert recall > {"2": 0.85, "4": 0.92, "7": 0.97}[shape[0]], shape


def test_importing_loads_no_compiler():
    listed = python("-c", "import sys, sid_index; print(*sys.modules)").stdout.split()
    assert "numba" not in listed


@pytest.fixture
def installed(tmp_path):
    source, skipped = Path(sid_index.__file__).parent, shutil.ignore_patterns("__pycache__")
    return shutil.copytree(source, tmp_path / "sid_index", ignore=skipped)


def compiles(installed, **environment):
    environment = {"PYTHONPATH": str(installed.parent), "NUMBA_CACHE_DIR": ""} | environment
    done = python("-c", DECODE, **environment)
    assert done.stdout == "7.0\n"
    return "compiling" in done.stderr


def test_kernels_are_cached_until_a_file_is_damaged_or_a_helper_changes(installed):
    assert compiles(installed)
    assert not compiles(installed)
    (cached,) = installed.glob("__pycache__/*.kernel")
    flipped = bytearray(cached.read_bytes())
    flipped[len(flipped) // 3] ^= 1
    for damaged in (b"", flipped):
        cached.write_bytes(damaged)
        assert compiles(installed)
    assert not compiles(installed)
    with (installed / "kernels/memory.py").open("a") as helper:
        helper.write("# edited\n")
    assert compiles(installed)


def test_kernels_run_where_no_cache_can_be_written(installed):
    # A file in a folder's place stops even the root user.
    for name in ("__pycache__", "blocked"):
        (installed / name).touch()
    blocked = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), f"{installed}/blocked")
    assert compiles(installed, **blocked)


def test_the_users_own_functions_still_compile():
    made = {}
    exec("def double(x): return 2 * x", made)

    @jitclass([("count", numba.int64)])
    class Counter:
        def __init__(self):
            self.count = 3

    assert numba.njit(made["double"])(Counter().count) == 6
