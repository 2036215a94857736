"""Writing and reading everything that an index holds: its engine's record, and its blueprint."""

from typing import Any, BinaryIO

from numpy.typing import NDArray

import sid_index.storage.schema.hosts  # noqa: F401
from sid_index.engines.protocol import Engine
from sid_index.engines.registry import engine_named, name_of
from sid_index.hosts.adapter import damaged
from sid_index.hosts.contents import Blueprint
from sid_index.storage.container import Entry, Reader, Writer
from sid_index.storage.records import decoded, encoded
from sid_index.storage.schema.state import migrate


def write(file: BinaryIO, engine: Engine, blueprint: Blueprint) -> None:
    writer = Writer(file)
    with engine.lock:
        record = encoded(engine.record(), engine.record_type, writer.array)
    host = encoded(blueprint, Blueprint, writer.array)
    writer.finish({"engine": name_of(engine), **record, "blueprint": host})


def read(file: BinaryIO, mapped: bool = False, verify: bool = False) -> tuple[Engine, Blueprint]:
    try:
        return _read(Reader(file, mapped), mapped, verify)
    except (AttributeError, LookupError, OverflowError, RuntimeError, TypeError) as error:
        raise damaged(f"its contents are not those of an index ({error!r})") from error


def _read(reader: Reader, mapped: bool, verify: bool) -> tuple[Engine, Blueprint]:
    document = reader.document
    migrate(document, reader.version)
    kind, host = engine_named(document.pop("engine")), document.pop("blueprint")
    # Compressed rows hold indexes that kernels follow, so they are always checked.
    vectors = document.get("state", document).get("vectors") or {}
    may_wait = not verify and vectors.get("codebook") is None

    def get(entry: Entry, name: str) -> NDArray[Any]:
        return reader.array(entry, name, may_wait and entry is vectors.get("data"))

    blueprint: Blueprint = decoded(host, Blueprint, get, "index.blueprint")
    record = decoded(document, kind.record_type, get, "index")
    return kind.restored(record, blueprint, mapped), blueprint
