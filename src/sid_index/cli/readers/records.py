"""What every reader is given, what it returns, and how it reports trouble."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any, Literal

from numpy.typing import NDArray

IdColumn = str | Literal[False] | None  # a name, no ids at all, or whichever the file suggests


@dataclass(frozen=True)
class Request:
    """The options of `read_vectors`."""

    patterns: tuple[str, ...]
    id_column: IdColumn
    delimiter: str | None
    decimal: str | None
    header: bool | None
    encoding: str
    attributes: tuple[str, ...]

    def __post_init__(self) -> None:
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise ValueError(f"delimiter is {mark!r}. Give one ASCII character, such as ';'.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal is {self.decimal!r}. Give '.' or ','.")
        try:
            "".encode(self.encoding)
        except LookupError as error:
            raise ValueError(f"{error}. Give one such as 'utf-16' or 'cp1252'.") from error


@dataclass(frozen=True, eq=False)
class VectorFile:
    vectors: NDArray[Any]  # (rows, dimension); may be a read-only memory map
    ids: NDArray[Any] | None = None  # (rows,): int64, uint64 or text
    metric: str | None = None  # "l2", "ip", "cosine", or the file's own word for another
    queries: NDArray[Any] | None = None
    ignored: tuple[str, ...] = ()  # the columns or arrays that are neither vectors nor ids
    attributes: dict[str, Any] = field(default_factory=dict)  # (rows,) each, as `add` takes them


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise ValueError(
            f"This format needs {module.partition('.')[0]}. Run: pip install 'sid-index[{extra}]'"
        ) from error


@contextmanager
def decoding(kind: str, subject: str = "It") -> Iterator[None]:
    """Libraries raise errors of many types on a damaged file. Enclose only calls to them."""
    try:
        yield
    except Exception as error:
        raise ValueError(
            f"{subject} cannot be read as {kind} ({error}). If it is cut short or in another "
            "format, save or download it again."
        ) from error


def quoted(value: str) -> str:
    """A user's text, short enough for a message, and with control characters escaped."""
    return repr(value if len(value) <= 40 else value[:39] + "…")


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:6])) + (", …" if len(names) > 6 else "")
