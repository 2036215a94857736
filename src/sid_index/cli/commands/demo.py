"""`sid-index demo`."""

from typing import Annotated

from typer import Option, echo

from sid_index.cli.options import Html, Json

_QUERIES = 2000


def demo(
    rows: Annotated[int, Option(min=1000, max=2_000_000, help="How many vectors.")] = 100_000,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Run the main job on synthetic data, in about a minute.

    Builds a FAISS HNSW index, augments it, and measures both on queries that neither has seen.
    """
    import numpy as np

    import sid_index
    from sid_index.cli import synthetic
    from sid_index.cli.outputs import check_outputs, show_report
    from sid_index.progress import showing_progress

    check_outputs([html])
    echo(
        f"The data is synthetic: {rows:,} vectors in {synthetic.TOPICS} topics, of intrinsic "
        f"dimension {synthetic.LOWEST} to {synthetic.HIGHEST}.\n"
        "Building a FAISS HNSW index, augmenting it, and measuring both...\n",
        err=as_json,
    )
    with showing_progress(None):
        data = synthetic.embeddings(rows + _QUERIES, np.random.default_rng(0))
        report = sid_index.build(data[:rows]).report(data[rows:])
    show_report(report.retitled("Demo on synthetic data"), html, as_json, synthetic=True)
    echo("\nOn your own index or vectors: sid-index tune FILE -o tuned.sid", err=as_json)
