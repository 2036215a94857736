"""Small records as checksummed files, in the container of a saved index."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from sid_index.hosts.adapter import damaged
from sid_index.storage.atomic import replacing
from sid_index.storage.container import Reader, Writer
from sid_index.storage.records import decoded, encoded

Record = TypeVar("Record")
Migration = Callable[[dict[str, Any], int], None]  # updates the document of a format version


def write_record(path: Path, record: Any) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        writer = Writer(file)
        writer.finish(encoded(record, type(record), writer.array))


def read_record(path: Path, kind: type[Record], migrate: Migration | None = None) -> Record:
    with path.open("rb") as file:
        reader = Reader(file)
        try:
            if migrate is not None:
                migrate(reader.document, reader.version)
            return decoded(reader.document, kind, reader.array, path.name)
        except (AttributeError, LookupError, TypeError) as error:
            raise damaged(f"{path} holds something else ({error!r})") from error
