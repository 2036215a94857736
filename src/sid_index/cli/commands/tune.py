"""`sid-index tune`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option, echo

from sid_index.cli import options
from sid_index.cli.options import Reading, given, with_reading_options


@with_reading_options
def tune(
    path: options.Source,
    *,
    output: Annotated[Path, Option("--output", "-o", help="Where to save the augmented index.")],
    recall: options.Recall = None,
    queries: options.Queries = None,
    metric: options.Metric = None,
    index: Annotated[
        str | None,
        Option(
            help="The host to build from vectors: a FAISS factory string, or hnswlib. "
            "By default HNSW16,Flat."
        ),
    ] = None,
    vectors: Annotated[
        Path | None, Option(help="A file with a compressed index's original vectors.")
    ] = None,
    attribute: Annotated[
        list[str] | None,
        Option(
            help="A column to keep for search --where, a pattern, or none. Repeatable. "
            "By default, all of a table's other columns."
        ),
    ] = None,
    k: options.K = 10,
    partitions: options.Partitions = None,
    estimator: options.Estimator = None,
    engine: options.Engine = None,
    seed: options.Seed = None,
    html: options.Html = None,
    as_json: options.Json = False,
    reading: Reading,
) -> None:
    """Make and save an index that holds a stated recall.

    Measures its recall and speed beside the host's. Real queries are split: some calibrate, and
    the others measure.
    """
    from sid_index.cli.inputs import index_of, open_input, queries_for
    from sid_index.cli.outputs import check_outputs, show_report
    from sid_index.cli.readers import is_vector_file, read_vectors
    from sid_index.index.base import Index
    from sid_index.progress import showing_progress

    check_outputs([output, html], [path, queries, vectors])
    if is_vector_file(output):
        raise ValueError(f"{output} would be taken for a file of vectors. End its name in .sid.")
    settings = given(
        recall=recall, partitions=partitions, estimator=estimator, engine=engine, seed=seed
    )
    with showing_progress(None):
        source = open_input(
            path, reading, metric, [] if attribute == ["none"] else attribute or ["*"]
        )
        _check_attributes(source, attribute)
        to_calibrate, to_measure = _split(queries_for(source, path, queries, reading), seed or 0)
        settings |= given(index=index, vectors=vectors and read_vectors(vectors).vectors)
        if not isinstance(source, Index):
            settings["queries"] = to_calibrate
        tuned = index_of(source, metric, **settings)
        if tuned is source and to_calibrate is not None:
            tuned.calibrate(to_calibrate)
        tuned.save(output)
        report = tuned.report(to_measure, k)
    show_report(report.retitled(path.name), html, as_json, output=str(output))
    echo(f"\nSaved {output}. Use it with sid-index search, or sid_index.load.", err=as_json)


def _check_attributes(source: Any, asked: list[str] | None) -> None:
    from fnmatch import fnmatchcase

    from sid_index.cli.inputs import note
    from sid_index.cli.readers.records import listed

    names = list(getattr(source, "attributes", ()))
    for pattern in asked or ():
        if pattern not in ("none", *names) and not any(fnmatchcase(n, pattern) for n in names):
            raise ValueError(
                f"--attribute {pattern!r} matches no column of numbers, text, booleans or tags. "
                "Check the name, or leave it out to keep them all."
            )
    if names:
        note(f"Kept in the index for --where: {listed(names)}. --attribute chooses.")


def _split(queries: Any, seed: int) -> tuple[Any, Any]:
    """Queries to calibrate on, and others to measure on. Either is None if there are none."""
    import numpy as np

    from sid_index.checks import check_finite
    from sid_index.report.comparison import MOST_QUERIES

    if queries is None or len(queries) == 1:
        return queries, None
    check_finite(queries, "the queries")  # while an error can still give the file's row
    shuffled = np.random.default_rng(seed).permutation(queries)
    held_out = min(len(queries) // 2, MOST_QUERIES)
    return shuffled[held_out:], shuffled[:held_out]
