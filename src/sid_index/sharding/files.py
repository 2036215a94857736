"""Small records as checksummed files, in the container of a saved index."""

from pathlib import Path
from typing import Any, TypeVar

from sid_index.hosts.adapter import damaged
from sid_index.storage.atomic import replacing
from sid_index.storage.container import Reader, Writer
from sid_index.storage.records import decoded, encoded

Record = TypeVar("Record")


def write_record(path: Path, record: Any) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        writer = Writer(file)
        writer.finish(encoded(record, type(record), writer.array))


def read_record(path: Path, kind: type[Record]) -> Record:
    with path.open("rb") as file:
        reader = Reader(file)
        try:
            return decoded(reader.document, kind, reader.array, path.name)
        except (AttributeError, LookupError, TypeError) as error:
            raise damaged(f"{path} holds something else ({error!r})") from error
