"""A command's input: vectors, a host's file, or a saved index."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import typer
from numpy.typing import NDArray

import sid_index
from sid_index import hooks
from sid_index.checks import as_matrix
from sid_index.cli.options import Reading, given
from sid_index.cli.readers import FORMATS, VectorFile, is_vector_file, read_vectors
from sid_index.cli.readers.paths import format_of
from sid_index.cli.readers.records import listed
from sid_index.engines.registry import name_of
from sid_index.index.base import Index
from sid_index.index.names import with_names
from sid_index.progress import stage
from sid_index.storage.container import MAGIC

Input = VectorFile | Index | Path  # a path is a host's file


def note(text: str) -> None:
    typer.echo(f"note: {text}", err=True)


def open_input(
    path: Path, reading: Reading, metric: str | None, attributes: Sequence[str] = ()
) -> Input:
    """The metric of vectors is settled here. `attributes` are patterns of a table's columns."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    if is_vector_file(path):
        found = _read(path, reading, attributes)
        if found.ignored:
            note(f"{path}: not read as coordinates: {listed(found.ignored)}.")
        _note_repeated_ids(found)
        return replace(found, metric=metric or found.metric or "l2")
    if path.is_file() and _is_saved_index(path):
        return sid_index.load(path)
    if path.is_dir():
        raise IsADirectoryError(
            f"{path} is a folder without Parquet or Arrow files. Pass a file in it, such as "
            "index.faiss."
        )
    if not any(host.value.recognises(path) for host in hooks.installed("hosts").values()):
        raise ValueError(
            f"{path} is not a FAISS or hnswlib index file, or is truncated; and its extension is "
            f"not one for vectors. Those are {FORMATS}."
        )
    return path


def _is_saved_index(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def read_queries(path: Path, reading: Reading) -> VectorFile:
    """A file's own set of queries if it has one, or else its vectors."""
    found = _read(path, reading)
    return found if found.queries is None else VectorFile(found.queries)


def reading_for(path: Path, main: Path, reading: Reading) -> Reading:
    """The options describe a command's main file of vectors, and any other of the same format."""
    alike = not is_vector_file(main) or format_of(main) == format_of(path)
    return reading if alike else Reading()


def queries_for(source: Input, path: Path, queries: Path | None, reading: Reading) -> Any:
    """Those of the option, or else the file's own."""
    if queries is None:
        return source.queries if isinstance(source, VectorFile) else None
    rows = read_queries(queries, reading_for(queries, path, reading)).vectors
    if isinstance(source, VectorFile):  # before the long build
        as_matrix(rows, "The queries", source.vectors.shape[1])
    return rows


def index_of(source: Input, metric: str | None = None, **options: Any) -> Index:
    """Build, augment, or take as it is. `options` are those of `build` that were given."""
    if isinstance(source, Index):
        _refuse_other_settings(source, given(metric=metric) | options)
        return source
    if isinstance(source, Path):
        if "index" in options:
            raise ValueError(f"{source} is an index already. Leave out --index, or pass vectors.")
        return sid_index.augment(source, metric=metric, **options)
    if "vectors" in options:
        raise ValueError("--vectors gives the originals of a compressed index. Leave it out.")
    ids = source.ids
    are_names = ids is not None and not _can_be_labels(ids)
    rows = np.arange(len(source.vectors))
    labels = rows if are_names else ids
    index = sid_index.build(source.vectors, metric=source.metric, ids=labels, **options)
    if ids is not None and are_names:
        index._blueprint = with_names(index._blueprint, ids)
    _set_attributes(index, rows if labels is None else labels, source.attributes)
    return index


def _set_attributes(index: Index, labels: NDArray[Any], attributes: dict[str, Any]) -> None:
    """A column that the index cannot hold is no reason to lose the build."""
    for name, values in attributes.items():
        try:
            index.set_attributes(labels, **{name: values})
        except (TypeError, ValueError) as error:
            note(f"--where cannot use {name!r}. {error}")


def _read(path: Path, reading: Reading, attributes: Sequence[str] = ()) -> VectorFile:
    options = given(**asdict(reading), attributes=attributes)
    if (reading.id_column or "").lower() == "none":
        options["id_column"] = False
    if reading.delimiter in ("tab", r"\t"):
        options["delimiter"] = "\t"
    with stage("Reading"):
        return read_vectors(path, **options)


def _repeated(ids: NDArray[Any]) -> NDArray[Any]:
    ordered = np.sort(ids)
    return ordered[1:][ordered[1:] == ordered[:-1]]


def _note_repeated_ids(found: VectorFile) -> None:
    if found.ids is not None and len(repeated := _repeated(found.ids)):
        from sid_index.report.wording import shown  # a search needs none of the report's imports

        note(
            f"The id {shown(repeated[0])} stands for several rows, and each keeps it. "
            "--id-column none numbers the rows instead."
        )


def _can_be_labels(ids: NDArray[Any]) -> bool:
    return bool(ids.dtype == np.int64 and ids.min() >= 0 and len(_repeated(ids)) == 0)


def _refuse_other_settings(index: Index, options: dict[str, Any]) -> None:
    own = asdict(index._engine.settings) | {"metric": index._blueprint.metric}
    own["engine"] = "auto" if options.get("engine") == "auto" else name_of(index._engine)
    for name, value in options.items():
        if name not in own or own[name] != value:
            raise ValueError(
                f"A saved index keeps its settings, so --{name} cannot change them. "
                "Leave it out, or start from the original index or vectors."
            )
