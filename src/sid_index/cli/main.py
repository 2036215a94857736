"""The `sid-index` command. Commands import the library only when they run, so help is instant."""

import re
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from sid_index.cli.commands.demo import demo
from sid_index.cli.commands.partition import partition
from sid_index.cli.commands.profile import profile
from sid_index.cli.commands.search import search
from sid_index.cli.commands.tune import tune
from sid_index.cli.commands.warm_up import warm_up

# The library's errors name its Python arguments, which are options here.
_ARGUMENTS = r"\b(id_column|column|delimiter|decimal|encoding|metric|vectors|engine)"
_REWORDINGS = {
    r"id_column to other ids or to False": "id_column to other ids or to none",
    r"\bwhere (?=names|tests|uses|has|cannot|must)": "--where ",
    r"Set it with set_attributes": "Attributes are the other columns of a table of vectors",
    r"Set header to true or false": "Pass --header or --no-header",
    _ARGUMENTS + r"=(?=['\"])": r"--\1 ",
    _ARGUMENTS + r"=": r"--\1",
    r"\b([Ss]et|out|with) (column|delimiter|decimal|encoding)\b": r"\1 --\2",
    r"(--)?\bid_column\b": "--id-column",
}


class _Commands(TyperGroup):
    def invoke(self, context: Any) -> Any:
        """Turn what a user can put right into one line on stderr, and exit code 1."""
        from sid_index.hooks import PluginError

        try:
            return super().invoke(context)
        except BrokenPipeError:  # as under `| head`, which Typer ends quietly
            raise
        except (ValueError, TypeError, OSError, ImportError, MemoryError, PluginError) as error:
            typer.echo(f"error: {one_line(error)}", err=True)
            raise typer.Exit(1) from error


def one_line(error: Exception) -> str:
    text = " ".join(str(error).splitlines()) or type(error).__name__
    for pattern, replacement in _REWORDINGS.items():
        text = re.sub(pattern, replacement, text)
    return text


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(version("sid-index"))
        raise typer.Exit


@app.callback(epilog="Example: sid-index profile vectors.npy --html report.html")
def _main(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Find where vectors are hard to search, and make an index that holds a stated recall."""


_EXAMPLES = {
    demo: "demo --html demo.html",
    profile: "profile embeddings.parquet --metric cosine --html report.html",
    tune: "tune my.index -o my.sid --recall 0.95 --queries queries.npy",
    search: "search my.sid queries.npy -k 10 --where 'year>=2020' -o results.csv",
    partition: "partition vectors.npy --partitions auto -o labels.csv",
    warm_up: "warm-up",
}
for _command, _example in _EXAMPLES.items():
    app.command(epilog=f"\b\nExample: sid-index {_example}")(_command)
