"""A collection in one file: a saved index, with the documents as JSON in one more array."""

import base64
import json
from collections.abc import Callable
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePath
from typing import Any, BinaryIO
from uuid import UUID

import numpy as np

from sid_index.api.augment import build
from sid_index.engines import saving
from sid_index.index.dialects import index_of
from sid_index.storage.atomic import replacing
from sid_index.stores.collection import Collection, Entry

_ARRAY, _TAG = "documents", "$type"
# What JSON lacks: each type's name in the file, and its ways there and back.
_TYPES: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (
        timedelta,
        lambda t: [t.days, t.seconds, t.microseconds],
        lambda p: timedelta(*p),
    ),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "path": (PurePath, str, Path),
    "bytes": (bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode),
    "tuple": (tuple, list, tuple),
    "set": (set, list, set),
    "frozenset": (frozenset, list, frozenset),
    "dict": (dict, lambda pairs: [list(pair) for pair in pairs.items()], dict),
}


def save(collection: Collection, path: Path) -> None:
    """Whatever fails, an earlier file stays whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, draft.open("wb") as file:
        write(collection, file)


def write(collection: Collection, file: BinaryIO) -> None:
    with collection.lock:
        is_built = collection.index is not None
        settings = {"metric": collection.metric, "normalize": collection.normalize}
        document = {
            "settings": settings | ({} if is_built else _encoded(collection.options)),
            "is_built": is_built,
            "notes": collection.notes,
            "fields": {field: sorted(kinds) for field, kinds in collection.fields.items()},
            "entries": [_record(*pair) for pair in collection.entries.items()],
        }
        text = np.frombuffer(json.dumps(document).encode(), np.uint8)
        index = collection.index if is_built else build(np.empty((0, 1), np.float32), "Flat")
        blueprint = index._current_blueprint()
        blueprint = replace(blueprint, arrays={**blueprint.arrays, _ARRAY: text})
        saving.write(file, index._engine, blueprint)


def read(file: BinaryIO, name: object) -> Collection:
    try:
        engine, blueprint = saving.read(file)
        arrays = dict(blueprint.arrays)
        if _ARRAY not in arrays:
            raise ValueError("It is an index without documents. Open it with sid_index.load.")
        document = json.loads(arrays.pop(_ARRAY).tobytes(), object_hook=_decoded)
        collection = Collection(**document["settings"])
        collection.notes = document["notes"]
        collection.fields = {field: frozenset(of) for field, of in document["fields"].items()}
        index = index_of(engine, replace(blueprint, arrays=arrays))
        entries = {label: Entry(*fields) for label, *fields in document["entries"]}
        collection.adopt(index if document["is_built"] else None, entries)
    except (ValueError, TypeError, LookupError) as error:
        raise ValueError(
            f"Cannot load {name} as a SidVectorStore. {error} "
            "A FAISS store is loaded by its own class, and then passed to from_faiss."
        ) from error
    return collection


def _record(label: int, entry: Entry) -> list[Any]:
    try:
        return [label, entry.id, entry.content, _encoded(entry.metadata)]
    except TypeError as error:
        raise TypeError(
            f"The metadata of {entry.id!r} holds {error}, which only pickle could save. "
            "Add that document again with text, numbers, lists or dicts in its place."
        ) from error


def _encoded(value: Any) -> Any:
    if isinstance(value, Enum):
        return _encoded(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_encoded(item) for item in value]
    if isinstance(value, dict) and all(type(key) is str and key != _TAG for key in value):
        return {key: _encoded(item) for key, item in value.items()}
    if isinstance(value, np.generic | np.ndarray):
        return _encoded((value.astype(str) if value.dtype.kind == "M" else value).tolist())
    for name, (kind, to_json, _) in _TYPES.items():
        if isinstance(value, kind):
            return {_TAG: name, "value": _encoded(to_json(value))}
    raise TypeError(f"a value of type {type(value).__name__}")


def _decoded(record: dict[str, Any]) -> Any:
    return _TYPES[record[_TAG]][2](record["value"]) if _TAG in record else record
