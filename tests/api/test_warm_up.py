import subprocess
import sys
from pathlib import Path


def test_after_a_warm_up_every_kernel_is_compiled_and_no_call_compiles(tmp_path):
    """In a process of its own, in which no other test has compiled anything."""
    script = Path(__file__).with_name("after_warm_up.py")
    done = subprocess.run([sys.executable, "-P", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
