"""`sid-index profile`."""

from typing import Annotated

from typer import Option

from sid_index.cli import options
from sid_index.cli.options import Reading, given, with_reading_options


@with_reading_options
def profile(
    path: options.Source,
    *,
    metric: options.Metric = None,
    queries: options.Queries = None,
    k: options.K = 10,
    recall: options.Recall = None,
    partitions: options.Partitions = None,
    estimator: options.Estimator = None,
    engine: options.Engine = None,
    sample: Annotated[
        int | None,
        Option(
            min=0,
            help="Measure at most so many rows, or all with 0. By default, up to 100,000.",
        ),
    ] = None,
    seed: options.Seed = None,
    html: options.Html = None,
    as_json: options.Json = False,
    reading: Reading,
) -> None:
    """Show where the data is hard to search, and what to do about it.

    Reports intrinsic dimension (ID), recall and cost per partition, duplicates, hubs and
    unreachable points.
    """
    from sid_index.cli.inputs import open_input, queries_for
    from sid_index.cli.outputs import check_outputs, show_report
    from sid_index.cli.profiling import report_on
    from sid_index.progress import showing_progress

    check_outputs([html], [path, queries])
    settings = given(
        recall=recall, partitions=partitions, estimator=estimator, engine=engine, seed=seed
    )
    with showing_progress(None):
        source = open_input(path, reading, metric)
        asked = queries_for(source, path, queries, reading)
        report = report_on(source, metric, asked, k, sample, settings)
    show_report(report.retitled(path.name), html, as_json)
