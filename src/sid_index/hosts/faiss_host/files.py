"""Opening a FAISS file so that its rows stay on disk until they are read."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import faiss

from sid_index.hosts.adapter import damaged
from sid_index.hosts.faiss_host import trial
from sid_index.hosts.faiss_host.parts import reason_of
from sid_index.hosts.mapped import MappedFile, first_bytes


def is_index_file(path: Path) -> bool:
    """FAISS starts with four letters for the class, then the dimension, which is no text."""
    return re.fullmatch(rb"I\w{3}...\0", first_bytes(path, 8), re.DOTALL) is not None


def open_index(file: MappedFile) -> Any:
    """An index whose large arrays are views of the file, which must outlive it."""
    with faults_explained():
        _try_in_another_process(file.path)
        index = trial.read_file(file.path, file.data)
    file.release(file.data)
    return index


@contextmanager
def faults_explained() -> Iterator[None]:
    """FAISS finds some damage as it reads a file, and some only when the parts are used."""
    try:
        yield
    except (RuntimeError, UnicodeDecodeError) as error:
        if missing := re.search(r"could not open (.*) in mode", str(error)):
            raise ValueError(
                f"The index keeps its inverted lists in {missing[1]}, which cannot be opened. "
                "Put that file beside the index's own."
            ) from error
        raise damaged(f"FAISS {faiss.__version__} cannot read it ({reason_of(error)})") from error


def _try_in_another_process(path: Path) -> None:
    """Raise what FAISS would. A program that embeds Python has none to start, and goes without."""
    if not Path(sys.executable or "").name.lower().startswith("python"):
        return
    same_libraries = {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-P", trial.__file__, path],
        env=os.environ | same_libraries | one_thread,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode == trial.REFUSED:
        raise RuntimeError(done.stdout.decode(errors="replace"))
    if done.returncode < 0:
        raise RuntimeError(f"reading it ends a process with signal {-done.returncode}")
