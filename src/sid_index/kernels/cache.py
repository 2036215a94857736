"""Compiled kernels on disk: one checksummed file for each kernel, signature and CPU.

Numba's own cache fails for good once one of its files is damaged, misses edits to helpers in other
files, and is not read from a folder that cannot be written.
"""

import logging
import pickle
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from sid_index.kernels.cpu import INSTRUCTIONS

_PACKAGE = Path(__file__).parents[1]
_CHECKSUM_BYTES = 8
_IMPORT = re.compile(r"^from sid_index\.([\w.]+) import (\([^)]*|.*)", re.MULTILINE)


class KernelCache(caching.NullCache):
    """A file that is missing, damaged or cannot be written only costs a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # all that loading needs; a full refresh takes 0.1 s
        for path in self._paths(signature, context.codegen()):
            with suppress(OSError):
                content = path.read_bytes()
                checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if checksum == xxh3_64_digest(payload):
                    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        _announce_compilation()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses that hold in this process alone
            return
        payload = serialize.dumps(compiled._reduce())
        for path in self._paths(signature, compiled.codegen):
            with suppress(OSError):
                _replace(path, xxh3_64_digest(payload) + payload)
                return

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        key = xxh3_64_hexdigest(repr((signature, codegen.magic_tuple(), versions)).encode())
        return [folder / f"{self._name}-{key}.kernel" for folder in _folders()]


def _folders() -> list[Path]:
    chosen = [Path(numba.config.CACHE_DIR, "sid_index")] if numba.config.CACHE_DIR else []
    return [*chosen, _PACKAGE / "__pycache__", Path(user_cache_dir("numba", False), "sid_index")]


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@cache
def _announce_compilation() -> None:
    logging.getLogger("sid_index").warning(
        "sid-index is compiling its kernels for this CPU. "
        "This takes up to half a minute; later runs use the cache."
    )


@cache
def fingerprint(source_file: str) -> str:
    """A digest of the instruction set, a source file, and all that it imports from this package."""
    digests, waiting = {}, [Path(source_file)]
    while waiting:
        if (path := waiting.pop()) not in digests:
            digests[path], imported = _digest_and_imports(path)
            waiting += imported
    return xxh3_64_hexdigest(INSTRUCTIONS.encode() + b"".join(sorted(digests.values())))[:12]


@cache
def _digest_and_imports(path: Path) -> tuple[bytes, list[Path]]:
    source = path.read_bytes()
    files = (_PACKAGE.joinpath(*name.split(".")).with_suffix(".py") for name in _imported(source))
    return xxh3_64_digest(source), [file for file in files if file.is_file()]


def _imported(source: bytes) -> Iterator[str]:
    """What may be a module in `from sid_index.a import b`: both `a` and `a.b`."""
    for module, names in _IMPORT.findall(source.decode()):
        yield module
        yield from (f"{module}.{name}" for name in re.findall(r"\w+", names))
