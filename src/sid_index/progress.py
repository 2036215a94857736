"""Progress of long jobs, on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_display: ContextVar["Progress | None"] = ContextVar("progress", default=None)


@contextmanager
def showing_progress(wanted: bool | None) -> Iterator[None]:
    """Show the stages of the enclosed work. None means only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if wanted is None:
        wanted = console.is_terminal
    if not wanted or _display.get():
        yield
        return
    with Progress(console=console, transient=console.is_terminal, redirect_stdout=False) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


@contextmanager
def stage(name: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """One bar, if progress is being shown. Yields `advance(amount)`, which any thread may call."""
    display = _display.get()
    if display is None:
        yield lambda amount: None
        return
    task = display.add_task(name, total=total)
    yield lambda amount: display.advance(task, amount)
    display.update(task, total=1, completed=1)
