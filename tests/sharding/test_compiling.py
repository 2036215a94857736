import os
import subprocess
import sys

ACTOR = """
import sys
from pathlib import Path

from sid_index.kernels.compiler import kernel
from sid_index.sharding.compiling import compile_in_turns

@kernel
def doubled(value):
    return 2 * value

compile_in_turns(Path("lock"))
print("ready", flush=True)
sys.stdin.read()
print(doubled(4), len(doubled.stats.cache_misses))
"""


def test_of_two_processes_that_need_a_kernel_at_once_only_one_compiles_it(tmp_path):
    (tmp_path / "actor.py").write_text(ACTOR)
    options = {"cwd": tmp_path, "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}}
    options |= {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, tmp_path / "actor.py"]
    with subprocess.Popen(command, **options) as one, subprocess.Popen(command, **options) as other:
        assert one.stdout.readline() == other.stdout.readline() == "ready\n"
        one.stdin.close()
        other.stdin.close()
        assert sorted([one.stdout.read(), other.stdout.read()]) == ["8 0\n", "8 1\n"]
