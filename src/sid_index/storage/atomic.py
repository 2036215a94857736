"""Replacing a file in one step."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

AnyPath = str | os.PathLike[str]


def copy_access(old: Path, new: Path) -> None:
    """Give a replacement the owner, group, mode and access lists of the old one, if there is one.

    Only root may give a file away, but anyone may keep a group that they belong to.
    """
    if not old.exists():
        return
    status = old.stat()
    if sys.platform != "win32":
        for owner in (-1, status.st_uid):
            with suppress(OSError):
                os.chown(new, owner, status.st_gid)
    written = new.stat()
    shutil.copystat(old, new)  # which has no form that leaves the times alone
    os.utime(new, ns=(written.st_atime_ns, written.st_mtime_ns))


@contextmanager
def replacing(path: AnyPath) -> Iterator[Path]:
    """A new file to fill, which takes the place of `path` only if the block succeeds."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a regular file. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Make it first.")
    draft = target.with_name(f"{target.name[:40]}.{secrets.token_hex(4)}.partial")
    draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)  # the old file may be private
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        copy_access(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
