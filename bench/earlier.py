"""An earlier commit of this project under another name, to time both in one process."""

import importlib
import io
import subprocess
import sys
import tarfile
from pathlib import Path
from types import ModuleType


def package_at(commit: str, folder: Path) -> ModuleType:
    """It is unpacked under `folder`, where its compiled kernels are kept too."""
    name = f"sid_{commit}"
    if not (folder / name).exists():
        command = ["git", "-C", Path(__file__).parents[1], "archive", f"{commit}:src/sid_index"]
        archive = subprocess.run(command, capture_output=True, check=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder / name, filter="data")
        for path in (folder / name).rglob("*.py"):
            path.write_text(path.read_text().replace("sid_index", name))
    sys.path.append(str(folder))
    return importlib.import_module(name)
