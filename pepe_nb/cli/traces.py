"""`pepe-nb traces`, `conversations` and `steps`."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from pepe_nb.cli import flags
from pepe_nb.cli.filters import filtered
from pepe_nb.cli.output import aligned, dated, note, print_json
from pepe_nb.errors import PepeError
from pepe_nb.runs.printing import say
from pepe_nb.store.filters import EVERYTHING, Names, TraceFilter, listed
from pepe_nb.text import plural, shorten

if TYPE_CHECKING:
    from pepe_nb.home import Home
    from pepe_nb.traces.conversation import Conversation
    from pepe_nb.traces.trace import Trace

Row = dict[str, Any]


@filtered
def show(
    trace_id: Annotated[str | None, Argument(metavar="[TRACE_ID]", help="An id, or its start.")] = None,
    *,
    where: TraceFilter,
    limit: flags.Limit = 30,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """List recent traces, or show one step by step.

    To read traces from files, see pepe-nb traces import --help.
    """
    place = opened(home)
    if trace_id is None:
        print_rows(place, where, "traces", place.traces.rows(where, limit), _of_trace, as_json)
    else:
        _print_whole(place, _in_project(place.traces.find(trace_id), where.project), as_json)


@filtered
def conversations(
    key: Annotated[
        str | None, Argument(metavar="[ID]", help="Its id or a turn's, or the start of one.")
    ] = None,
    *,
    where: TraceFilter,
    limit: flags.Limit = 30,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """List recent conversations, or show one whole."""
    place = opened(home)
    if key is None:
        rows = place.traces.conversation_rows(where, limit)
        print_rows(place, where, "conversations", rows, _of_conversation, as_json)
    else:
        _print_whole(place, _in_project(place.traces.conversation(key), where.project), as_json)


@filtered
def steps(
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="Traces or conversations.")] = None,
    *,
    where: TraceFilter,
    limit: flags.Limit = 30,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """List the steps of recent traces, or of those given."""
    from pepe_nb.front.exploring import step_rows

    place = opened(home)
    chosen = replace(where, ids=place.traces.full_ids(ids)) if ids else where
    traces = place.traces.stream(chosen if ids else TraceFilter(ids=place.traces.ids(where, limit)))
    print_rows(
        place, chosen, "steps", [row for trace in traces for row in step_rows(trace)], _of_step, as_json
    )


def opened(home: Path | None) -> "Home":
    from pepe_nb.front.filters import show_indexing
    from pepe_nb.workspace import Workspace

    place = Workspace(home)._home
    place.traces.progress = show_indexing
    return place


def print_rows(
    home: "Home",
    where: TraceFilter,
    what: str,
    rows: list[Row],
    cells: Callable[[Row], list[str]],
    as_json: bool,
) -> None:
    note(*home.traces.warnings())
    if as_json:
        print_json([dated(row) for row in rows])
    elif rows:
        table = list(map(cells, rows))
        used = [any(column) for column in zip(*table, strict=True)]
        say("\n".join(aligned([cell for cell, keep in zip(row, used, strict=True) if keep] for row in table)))
    elif where != EVERYTHING:
        say(f"No {what} in {home.path} match.")
    else:
        how = (
            "pepe-nb label ID good"
            if what == "labels"
            else "pepe-nb ask PROMPT or pepe-nb traces import FILE"
        )
        say(f"No {what} in {home.path} yet. Get some with {how}.")


def find_trace(home: "Home", key: str, project: str | None) -> "Trace":
    trace = home.traces.get(key)
    _in_project(trace, project)
    return trace


def _in_project(found: "Trace | Conversation", project: Names) -> "Trace | Conversation":
    [trace, *_] = getattr(found, "turns", [found])
    if project is not None and trace.project not in listed(project):
        actual = f"It is in {trace.project!r}" if trace.project else "It has no project"
        raise PepeError(
            f"Trace {trace.id} was not found in project {listed(project)[0]!r}. {actual}; leave the flag out."
        )
    return found


def _print_whole(home: "Home", found: "Trace | Conversation", as_json: bool) -> None:
    from pepe_nb.traces.trace import Trace

    label = home.traces.labels.of(found.id)
    if not as_json:
        say(str(found))
        if label:
            say(f"label: {label.label or 'none'}, by {label.by}" + (f": {label.note}" if label.note else ""))
    elif isinstance(found, Trace):
        print_json(found.to_dict())
    else:
        shared = {
            "system_prompt": found.system_prompt,
            "tool_schemas": found.tool_schemas,
            "meta": found.meta,
        }
        for turn in found.turns[1:]:  # each would repeat all the turns before it
            turn.context = []
        turns = [
            {key: value for key, value in turn.to_dict().items() if key not in shared} for turn in found.turns
        ]
        print_json({"id": found.id, "label": label and label.label, **shared, "turns": turns})


def _marked(status: str, key: str) -> str:
    return f"{ {'ok': '✓', 'error': '✗'}.get(status, '?') } {key}"


def _tools(row: Row) -> str:
    calls: Counter[str] = Counter(row["tools"])
    tools = (name if count == 1 else f"{name} ×{count}" for name, count in calls.items())
    return shorten(", ".join(tools), 50) or "-"


def _opening(row: Row) -> str:
    return ("(eval) " if row["source"] == "eval" else "") + shorten(row["prompt"] or "", 50)


def _of_trace(row: Row) -> list[str]:
    seconds = "-" if row["seconds"] is None else f"{row['seconds']:.1f}s"
    agent = shorten(row["agent"] or "-", 40)
    return [
        _marked(row["outcome"], row["id"]),
        row["label"] or "",
        agent,
        seconds,
        _tools(row),
        _opening(row),
    ]


def _of_conversation(row: Row) -> list[str]:
    agent, turns = shorten(row["agent"] or "-", 40), plural(row["turns"], "turn")
    return [_marked(row["outcome"], row["id"]), row["label"] or "", agent, turns, _tools(row), _opening(row)]


def _of_step(row: Row) -> list[str]:
    from pepe_nb.traces.step import as_text

    args = "" if row["args"] is None else shorten(as_text(row["args"]), 50)
    what = shorten(row["name"] or row["kind"], 40)
    return [_marked(row["status"], row["trace_id"]), what, args, shorten(row["text"] or "", 60)]


COMMANDS = {"traces": show, "conversations": conversations, "steps": steps}
