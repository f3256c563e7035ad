"""Shorthand for replaying a case or two through the public API."""

import json
import uuid
import warnings

import pepe_nb as pn


def run(ws, agent, *cases, **options):
    """Run these cases, given as dicts, with warnings kept quiet. With none, run one that wants a reply."""
    cases = cases or [{"expect": {"not_contains": ["never said"]}}]
    ws.save_cases("s", [{"name": f"c{n}", "prompt": f"Q{n}"} | case for n, case in enumerate(cases)])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pn.PepeWarning)
        return ws.run("s", agent=agent, progress=False, **options)


def result(ws, agent, expect, case=None, **options):
    """The one row of a one-case run."""
    return run(ws, agent, {"expect": expect} | (case or {}), **options).iloc[0]


def logged(ws, *said):
    """Import a chat and give its id. Texts alternate from the user's, and (name, args, result) is a call."""
    messages, role = [], "user"
    for place, item in enumerate(said):
        if isinstance(item, str):
            messages.append({"role": role, "content": item})
            role = "assistant" if role == "user" else "user"
            continue
        name, args, *result = item
        function = {"name": name, "arguments": json.dumps(args)}
        messages.append({"role": "assistant", "tool_calls": [{"id": f"c{place}", "function": function}]})
        messages += [{"role": "tool", "tool_call_id": f"c{place}", "content": text} for text in result]
    session = uuid.uuid4().hex
    path = ws.home.parent / f"{session}.jsonl"
    path.write_text(json.dumps({"session_id": session, "messages": messages}))
    return ws.import_traces(path).conversation[0]
