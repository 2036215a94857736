"""`sid-index search`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sid_index.cli import options
from sid_index.cli.options import Reading, given, with_reading_options
from sid_index.cli.where import where_of


@with_reading_options
def search(
    path: options.Source,
    queries: Annotated[Path, Argument(metavar="QUERIES", help="A file of vectors.")],
    *,
    k: options.K = 10,
    recall: options.Recall = None,
    where: Annotated[
        list[str] | None,
        Option(
            help="Search only the rows whose other columns pass a test, such as 'year>=2020' or "
            '\'{"tenant": {"$in": [7, 9]}}\'. Repeatable.'
        ),
    ] = None,
    metric: options.Metric = None,
    engine: options.Engine = None,
    output: options.Csv = None,
    as_json: options.Json = False,
    reading: Reading,
) -> None:
    """Find each query's nearest neighbours.

    Prints CSV with the columns query, rank, id and distance. Distances are the host's own. Any
    FILE but a saved index is augmented first, on every run.
    """
    from sid_index.checks import as_recall
    from sid_index.cli.inputs import index_of, open_input, read_queries, reading_for
    from sid_index.cli.outputs import check_outputs, print_json, write_csv
    from sid_index.progress import showing_progress

    check_outputs([output], [path, queries])
    recall = None if recall is None else as_recall(recall)
    filter = where_of(where)
    with showing_progress(None):
        asked = read_queries(queries, reading)
        columns = ["*"] if filter else []
        source = open_input(path, reading_for(path, queries, reading), metric, columns)
        index = index_of(source, metric, **given(engine=engine))
        ids, distances = _neighbours(index, asked.vectors, k, recall, filter)
    names = list(range(len(ids))) if asked.ids is None else asked.ids.tolist()
    if output is not None or not as_json:
        rows = (
            (name, rank, *neighbour)
            for name, *found in zip(names, ids, distances, strict=True)
            for rank, neighbour in enumerate(zip(*found, strict=True), 1)
        )
        write_csv(output, ("query", "rank", "id", "distance"), rows)
    if as_json:
        print_json({"queries": names, "ids": ids, "distances": distances})


def _neighbours(
    index: Any, queries: Any, k: int, recall: float | None, where: dict[str, Any] | None
) -> tuple[Any, Any]:
    """Lists of ids and of distances, one for each query, without padding."""
    import numpy as np

    from sid_index.cli.inputs import note
    from sid_index.index.names import namer_of

    k, namer = min(k, len(index.ids)), namer_of(index._blueprint)
    if k == 0:
        raise ValueError("The index is empty, so there is nothing to find. Add vectors first.")
    if where is not None:  # fewer than k may pass
        k = int(np.isfinite(index._search(queries[:1], k, recall, where=where)[1]).sum())
    if k == 0:
        note("No row passes --where.")
        return [[]] * len(queries), [[]] * len(queries)
    if hasattr(index, "knn_query"):
        labels, distances = index.knn_query(queries, k, recall=recall, where=where)
    else:
        distances, labels = index.search(queries, k, recall=recall, where=where)
    return [namer(row) for row in labels], distances.tolist()
