"""A progress bar for a notebook or a terminal. Pipes and logs get none."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

State = Callable[[], tuple[int, int, str]]  # how much is done, out of how much, and that in words


def tally(counts: Counter[str], total: int) -> str:
    others = [
        f"{counts[status]:,} {word}"
        for status, word in (
            ("failed", "failed"),
            ("diverged", "diverged"),
            ("error", "errored"),
            ("skipped", "skipped"),
        )
        if counts[status]
    ]
    return " · ".join([f"{counts.total():,} of {total:,} done", f"{counts['passed']:,} passed", *others])


@contextmanager
def bar(state: State, *, show: bool) -> Iterator[Callable[[], None]]:
    """Yield a function that redraws a bar from `state`."""
    shell: Any = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if show and hasattr(shell, "kernel"):
        yield from _in_notebook(state)
    elif show and sys.stderr is not None and sys.stderr.isatty():
        yield from _in_terminal(state)
    else:
        yield lambda: None


def _in_notebook(state: State) -> Iterator[Callable[[], None]]:
    from IPython.display import DisplayHandle

    # Plain display data and not a widget, so that it still reads in a saved notebook.
    handle: Any = DisplayHandle()  # type: ignore[no-untyped-call]
    drawn = ""

    def draw() -> None:
        nonlocal drawn
        done, total, text = state()
        if text != drawn:
            bar = f'<progress value="{done}" max="{total}" style="vertical-align:middle"></progress>'
            (handle.update if drawn else handle.display)(
                {"text/plain": text, "text/html": f"{bar} {text}"}, raw=True
            )
            drawn = text

    draw()
    try:
        yield draw
    finally:
        draw()


def _in_terminal(state: State) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, redirect_stdout=sys.stdout.isatty()
    ) as shown:
        task = shown.add_task("", total=state()[1])

        def draw() -> None:
            done, total, text = state()
            shown.update(task, completed=done, total=total, description=text, refresh=True)

        yield draw
