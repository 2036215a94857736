"""`sid-index partition`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from sid_index.cli import options
from sid_index.cli.options import Reading, given, with_reading_options


@with_reading_options
def partition(
    path: options.Source,
    *,
    partitions: Annotated[
        str | None,
        Option(help="How many equal shares, or auto for natural groups. By default 5."),
    ] = None,
    cuts: Annotated[
        str | None, Option(help="The IDs at which later partitions start, such as 8,15.5.")
    ] = None,
    assign: Annotated[
        Path | None, Option(help="Label this file's vectors instead, by FILE's partitions.")
    ] = None,
    metric: options.Metric = None,
    estimator: options.Estimator = None,
    seed: options.Seed = None,
    output: options.Csv = None,
    as_json: options.Json = False,
    reading: Reading,
) -> None:
    """Label each point by how hard it is to search; 0 is the easiest.

    Prints CSV with the columns id, partition and intrinsic_dimension. With --output, it prints a
    summary instead.
    """
    import sid_index
    from sid_index.cli.inputs import open_input, read_queries, reading_for
    from sid_index.cli.outputs import check_outputs
    from sid_index.progress import showing_progress

    check_outputs([output], [path, assign])
    settings = given(
        partitions=_count(partitions), cuts=_cuts(cuts), estimator=estimator, seed=seed
    )
    with showing_progress(None):
        new = read_queries(assign, reading_for(assign, path, reading)) if assign else None
        data, ids, metric = _data_of(open_input(path, reading, metric), metric)
        labels = sid_index.partition(data, metric=metric, **settings)
        if new is not None:
            labels, ids = labels.assign(new.vectors), None if new.ids is None else new.ids.tolist()
    _show(list(range(len(labels))) if ids is None else ids, labels, output, as_json)


def _count(text: str | None) -> int | str | None:
    if text is None or text == "auto":
        return text
    if not text.isdecimal():
        raise BadParameter("give a whole number, or auto.", param_hint="--partitions")
    return int(text)


def _cuts(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(cut) for cut in text.split(",")]
    except ValueError:
        raise BadParameter("give numbers between commas.", param_hint="--cuts") from None


def _data_of(source: Any, metric: str | None) -> tuple[Any, list[Any] | None, str | None]:
    """What `sid_index.partition` takes, the id of each of its rows, and the metric."""
    from sid_index.cli.readers import VectorFile
    from sid_index.hosts.reading import read_host
    from sid_index.index.names import namer_of

    if isinstance(source, VectorFile):
        return source.vectors, None if source.ids is None else source.ids.tolist(), source.metric
    if isinstance(source, Path):
        host = read_host(source, metric=metric)
        labels = host.labels if host.live is None else host.labels[host.live]
        return source, namer_of(host.blueprint)(labels), metric
    return source, namer_of(source._blueprint)(source.ids), metric


def _show(ids: list[Any], labels: Any, output: Path | None, as_json: bool) -> None:
    from rich.console import Console

    from sid_index.cli.outputs import print_json, write_csv
    from sid_index.report.reporting import shares_of
    from sid_index.report.terminal import table_of

    columns = {
        "id": ids,
        "partition": labels.tolist(),
        "intrinsic_dimension": labels.structural_id.tolist(),
    }
    shares = shares_of(labels.structural_id, labels)
    if output is not None or not as_json:
        write_csv(output, list(columns), zip(*columns.values(), strict=True))
    if as_json:
        summary = {"cuts": labels.cuts.tolist(), "partitions": [*map(asdict, shares)]}
        print_json(summary if output else summary | columns)
    elif output is not None:
        rows = ((str(s.partition), f"{s.points:,}", f"{s.median_id:.1f}") for s in shares)
        Console().print(table_of(("Partition", "Points", "Median ID"), rows))
