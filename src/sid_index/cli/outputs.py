"""What commands print and write."""

import csv
import json
import os
import sys
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from sid_index.storage.atomic import replacing

if TYPE_CHECKING:
    from sid_index.report.report import Report

_STARTS_A_FORMULA = ("=", "+", "-", "@")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse, before any long work, what cannot be written or would replace an input."""
    taken = [path for path in inputs if path is not None]
    for path in filter(None, outputs):
        if any(_is_same(path, other) for other in taken):
            raise ValueError(f"{path} is one of this command's other files. Write to another name.")
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is not a plain file. Give the name of a file to write.")
        if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise ValueError(f"The folder {path.parent} is missing or read-only. Write elsewhere.")
        taken.append(path)


def _is_same(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()


def print_json(record: dict[str, Any]) -> None:
    print(json.dumps(record, allow_nan=False))


def show_report(report: "Report", html: Path | None, as_json: bool, **more: Any) -> None:
    """`more` adds fields to the JSON."""
    if as_json:
        print_json(report.to_dict() | more)
    else:
        Console().print(report)
    if html is not None:
        report.save(html)


def write_csv(path: Path | None, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """To a file, whole or not at all, or else to stdout."""
    lines = chain([header], ([*map(_as_cell, row)] for row in rows))
    if path is None:
        csv.writer(sys.stdout, lineterminator="\n").writerows(lines)
        return
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(lines)


def _as_cell(value: Any) -> Any:
    """A spreadsheet shows a cell that starts with an apostrophe as text, and never runs it."""
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, str) and value.lstrip().startswith(_STARTS_A_FORMULA):
        return "'" + value
    return value
