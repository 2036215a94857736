"""Options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Source = Annotated[
    Path,
    Argument(
        metavar="FILE",
        help="Vectors (.npy, .parquet, .csv, .jsonl, .hdf5, .fvecs and more), a FAISS or hnswlib "
        "index, or an index saved by tune.",
    ),
]
Metric = Annotated[
    str | None,
    Option(
        help="l2, ip or cosine. By default the file's own, or else l2. An hnswlib file needs it."
    ),
]
Estimator = Annotated[
    str | None,
    Option(help="Any installed estimator of intrinsic dimension (ID). By default, structural."),
]
Recall = Annotated[
    float | None,
    Option(
        help="The recall to hold in every partition. By default a saved index's own, or else 0.95."
    ),
]
Partitions = Annotated[
    int | None, Option(help="How many equal shares, from easy to hard. By default 5.")
]
Engine = Annotated[
    str | None,
    Option(
        help="graph makes an index of our own; host keeps the host's structure, and steers its "
        "search. By default auto, which chooses."
    ),
]
Queries = Annotated[
    Path | None, Option(help="A file of real queries. Without it, stored points stand in.")
]
K = Annotated[int, Option("-k", "--k", min=1, help="Neighbours per query.")]
Seed = Annotated[int | None, Option(min=0, help="For every random choice. By default 0.")]
Html = Annotated[Path | None, Option(help="Also write the report as one HTML file.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Csv = Annotated[Path | None, Option("--output", "-o", help="Write the rows to this CSV file.")]


@dataclass(frozen=True)
class Reading:
    """How to read a file of vectors."""

    column: Annotated[
        list[str] | None,
        Option(
            help="The column or array with the vectors, or a pattern such as 'dim_*'. Repeatable."
        ),
    ] = None
    id_column: Annotated[str | None, Option(help="The column with the ids, or none.")] = None
    delimiter: Annotated[
        str | None, Option(help="Between the cells of a text file: one character, or tab.")
    ] = None
    decimal: Annotated[str | None, Option(help="A text file's decimal mark.")] = None
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether a text file has a header.")
    ] = None
    encoding: Annotated[str | None, Option(help="Of a text file. By default UTF-8.")] = None


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Offer each field of `Reading` as an option, and pass them all as the argument `reading`."""
    own, extra = inspect.signature(command), inspect.signature(Reading).parameters

    @wraps(command)
    def gathering(**options: Any) -> None:
        reading = Reading(**{name: options.pop(name) for name in extra})
        command(**options, reading=reading)

    parameters = [each for each in own.parameters.values() if each.name != "reading"]
    parameters += [each.replace(kind=each.KEYWORD_ONLY) for each in extra.values()]
    gathering.__dict__["__signature__"] = own.replace(parameters=parameters)
    return gathering


def given(**options: Any) -> dict[str, Any]:
    """The options that were set, so that defaults stand once, in the library."""
    return {name: value for name, value in options.items() if value is not None}
