"""`sid-index warm-up`."""

from typer import echo


def warm_up() -> None:
    """Compile every kernel now, so that no later run waits for one.

    Run it once after installing, or when an image is built. It can take a few minutes.
    """
    import sid_index
    from sid_index.progress import showing_progress, stage

    with showing_progress(None), stage("Compiling the kernels"):
        sid_index.warm_up()
    echo("The kernels are compiled and cached.")
