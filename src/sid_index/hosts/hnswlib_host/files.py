"""Parsing the files that hnswlib's `save_index` writes."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from sid_index.checks import check_size
from sid_index.hosts.adapter import damaged, require
from sid_index.hosts.graphs import MAX_LEVEL
from sid_index.hosts.hnswlib_host.records import LABEL_WORDS, Records, Words
from sid_index.hosts.mapped import MappedFile, first_bytes

_GRAPH_HEADER = struct.Struct("<6QiI3QdQ")
_FLAT_HEADER = struct.Struct("<3Q")
_MAX_M = 10_000  # hnswlib's own limit
_MAX_CAPACITY = 2**32  # it numbers rows in 32 bits
_UNSAVED = {"ef": 10, "seed": 100, "allow_replace_deleted": False}  # as after `load_index`


def is_index_file(path: Path) -> bool:
    return _is_graph_file(path) or _is_flat_file(path)


def parse(path: Path) -> Records:
    return _parse_graph(MappedFile(path)) if _is_graph_file(path) else _parse_flat(MappedFile(path))


def check_written(path: Path, host: Any) -> None:
    """hnswlib's `save_index` says nothing if the disk fills up."""
    has_size = hasattr(host, "index_file_size")
    if not (path.stat().st_size == host.index_file_size() if has_size else _is_flat_file(path)):
        raise OSError(f"hnswlib could not write its whole file in {path.parent}. Free some space.")


def _is_graph_file(path: Path) -> bool:
    head = first_bytes(path, _GRAPH_HEADER.size)
    if len(head) < _GRAPH_HEADER.size:
        return False
    start, _, _, record_size, label_at, *_ = _GRAPH_HEADER.unpack(head)
    return start == 0 and record_size == label_at + 4 * LABEL_WORDS


def _is_flat_file(path: Path) -> bool:
    head = first_bytes(path, _FLAT_HEADER.size)
    if len(head) < _FLAT_HEADER.size:
        return False
    capacity, record_size, count = _FLAT_HEADER.unpack(head)
    fills_file = len(head) + capacity * record_size == path.stat().st_size
    return fills_file and count <= capacity and record_size % 4 == 0 and record_size > 8


def _parse_flat(file: MappedFile) -> Records:
    capacity, record_size, count = _FLAT_HEADER.unpack_from(file.data.data)
    words = _records_at(file, _FLAT_HEADER.size, count, record_size)
    settings = {"class": "BFIndex", "max_elements": capacity}
    return Records(words, record_size // 4 - LABEL_WORDS, settings, release=file.release)


def _parse_graph(file: MappedFile) -> Records:
    header = _GRAPH_HEADER.unpack_from(file.data.data)
    _, capacity, count, record_size, label_at, vector_at, top_level, entry = header[:8]
    upper_width, base_width, m, _, effort = header[8:]
    widths_agree = 1 <= m <= _MAX_M and (upper_width, base_width) == (m, 2 * m)
    offsets_agree = vector_at == 4 + 4 * base_width and label_at > vector_at and label_at % 4 == 0
    require(widths_agree and offsets_agree, "the sizes in its header disagree")
    require(count <= capacity <= _MAX_CAPACITY, f"it counts {count:,} rows in {capacity:,} places")
    require(effort < 2**31, f"its ef_construction is {effort:,}")
    words = _records_at(file, _GRAPH_HEADER.size, count, record_size)
    tail = file.data[_GRAPH_HEADER.size + words.nbytes :]
    require(len(tail) % 4 == 0, "it ends in the middle of a link")
    levels, upper = _parse_upper_levels(tail.view(np.int32), count, 1 + m)
    require(top_level == levels.max(initial=-1), "its top level is not that of its rows")
    file.release(tail)
    settings = {"class": "Index", "max_elements": capacity, "M": m, "ef_construction": effort}
    dim = (label_at - vector_at) // 4
    return Records(words, dim, settings | _UNSAVED, levels, upper, entry, file.release)


def _records_at(file: MappedFile, start: int, count: int, record_size: int) -> Words:
    stop = start + count * record_size
    require(stop <= len(file.data), f"its rows need {stop:,} bytes, but it has {len(file.data):,}")
    require(record_size < 2**24, f"its rows have {record_size:,} bytes each")
    check_size(count, 1)
    return file.data[start:stop].view(np.int32).reshape(count, record_size // 4)


def _parse_upper_levels(words: Words, count: int, list_words: int) -> tuple[Words, Words]:
    """Each row has a size in bytes, then that many bytes of lists. Most sizes are zero."""
    levels, is_list = np.zeros(count, np.int32), np.zeros(len(words), bool)
    is_filled = (words != 0).tobytes()
    at = list_total = 0
    while (at := is_filled.find(1, at)) >= 0:
        row, size = at - list_total, words.item(at)
        level, excess = divmod(size, 4 * list_words)
        if row >= count or excess or not 0 < level <= MAX_LEVEL:
            raise _bad_upper_levels()
        levels[row] = level
        is_list[at + 1 : at + 1 + size // 4] = True
        at += 1 + size // 4
        list_total += size // 4
    if count + list_total != len(words):
        raise _bad_upper_levels()
    return levels, words[is_list].reshape(-1, list_words)


def _bad_upper_levels() -> ValueError:
    return damaged(
        "its upper levels do not fill the rest of the file (nor do they in a file from the fork "
        "chroma-hnswlib, which is not supported)"
    )
