"""`pepe-nb traces`, `conversations` and `steps`."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from pepe_nb.cli import flags
from pepe_nb.cli.filters import Filters
from pepe_nb.cli.output import aligned, dated, print_json, workspace
from pepe_nb.errors import PepeError
from pepe_nb.runs.printing import say
from pepe_nb.store.filters import TRAFFIC, Names, TraceFilter, listed
from pepe_nb.text import plural, shorten

if TYPE_CHECKING:
    from pepe_nb.traces.conversation import Conversation
    from pepe_nb.traces.trace import Trace
    from pepe_nb.workspace.workspace import Workspace

Row = dict[str, Any]


def show(
    trace_id: Annotated[str | None, Argument(metavar="[TRACE_ID]", help="An id, or its start.")] = None,
    *,
    filters: Filters,
    limit: flags.Limit = 30,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """List recent traces, or show one step by step.

    To read traces from files, see pepe-nb traces import --help. To delete some, see traces delete.
    """
    ws, where = workspace(home), TraceFilter(**filters)
    if trace_id is None:
        print_rows(ws, where, "traces", ws._rows("traces", where, limit), _of_trace, as_json)
    else:
        _print_whole(ws, ws._find(trace_id), where.project, as_json)


def conversations(
    key: Annotated[
        str | None, Argument(metavar="[ID]", help="Its id or a turn's, or the start of one.")
    ] = None,
    *,
    filters: Filters,
    limit: flags.Limit = 30,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """List recent conversations, or show one whole."""
    ws, where = workspace(home), TraceFilter(**filters)
    if key is None:
        rows = ws._rows("conversations", where, limit)
        print_rows(ws, where, "conversations", rows, _of_conversation, as_json)
    else:
        _print_whole(ws, ws.conversation(key), where.project, as_json)


def steps(
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="Traces or conversations.")] = None,
    *,
    filters: Filters,
    limit: flags.Limit = 30,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """List the steps of recent traces, or of those given."""
    ws, where = workspace(home), TraceFilter(**filters)
    rows = ws._step_rows(ids, where, None) if ids else ws._step_rows(None, where, limit)
    print_rows(ws, TraceFilter(ids=ids or None, **filters), "steps", rows, _of_step, as_json)


def delete(
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="Traces or conversations.")] = None,
    *,
    filters: Filters,
    yes: Annotated[bool, Option("--yes", help="Delete the conversations that the filters match.")] = False,
    home: flags.Home = None,
) -> None:
    """Delete traces or conversations for good, with the results and cached responses that repeat them.

    With filters in place of ids, it lists the conversations that match; --yes deletes them, whole.
    """
    if bool(ids) == bool(filters):
        raise PepeError("Say what to delete, with either ids or filters such as --meta user=42.")
    ws, where = workspace(home), TraceFilter(**filters)
    rows = [] if ids else list(ws._rows("conversations", where, None))
    if rows and not yes:
        print_rows(ws, where, "conversations", rows, _of_conversation, as_json=False)
        raise PepeError(f"Nothing was deleted. To delete {plural(len(rows), 'conversation')}, add --yes.")
    say(f"✓ Deleted {plural(ws.delete_traces(ids or [row['id'] for row in rows]), 'turn')}.")


def print_rows(
    ws: "Workspace",
    where: TraceFilter,
    what: str,
    rows: Iterable[Row],
    cells: Callable[[Row], list[str]],
    as_json: bool,
) -> None:
    if as_json:
        print_json([dated(row) for row in rows])
    elif table := list(map(cells, rows)):
        used = [any(column) for column in zip(*table, strict=True)]
        say("\n".join(aligned([cell for cell, keep in zip(row, used, strict=True) if keep] for row in table)))
    elif where != TRAFFIC:
        say(f"No {what} in {ws.home} match.")
    elif what == "labels":
        say(f"No labels in {ws.home} yet. Get some with pepe-nb label ID good.")
    else:
        say(f"No {what} in {ws.home} yet. Get some with pepe-nb ask PROMPT or pepe-nb traces import FILE.")


def _print_whole(ws: "Workspace", found: "Trace | Conversation", project: Names, as_json: bool) -> None:
    from pepe_nb.traces.trace import Trace

    first = found if isinstance(found, Trace) else found.turns[0]
    if project is not None and first.project not in listed(project):
        actual = f"It is in {first.project!r}" if first.project else "It has no project"
        raise PepeError(
            f"Trace {first.id} was not found in project {listed(project)[0]!r}. {actual}; leave the flag out."
        )
    label = ws._label_of(found.id)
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


COMMANDS = {"traces": show, "conversations": conversations, "steps": steps, "traces delete": delete}
