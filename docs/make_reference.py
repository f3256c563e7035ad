"""Write the generated pages of docs/reference/ from the code's signatures, docstrings and registries.

    python docs/make_reference.py

tests/test_reference.py fails when those pages are out of date.
"""

import argparse
import contextlib
import dataclasses
import inspect
import io
import re
import tempfile
import textwrap
import warnings
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import get_args, get_type_hints

import typer
from pydantic import BaseModel

import pepe_nb as pn
from pepe_nb import pytest_plugin
from pepe_nb.checks.checks import CHECKS
from pepe_nb.cli.main import _app
from pepe_nb.curation.flags import FLAGS
from pepe_nb.store.filters import FILTERS

FOLDER = Path(__file__).parent / "reference"
NOTICE = "<!-- Written by docs/make_reference.py. Change the code's own text, and run that script. -->"

# Of these classes every method and property is public. The others have only the members named below.
OPEN_CLASSES = ("Workspace", "TraceBrowser", "SuiteEditor", "RunPanel")
MEMBERS = {
    "Case": ("is_conversation", "to_dict"),
    "Conversation": ("calls", "system_prompt", "tool_schemas", "meta"),
    "Step": ("ran",),
    "Trace": ("calls", "to_dict"),
}
INTERNAL_FIELDS = {"Trace": ("replaces", "earlier"), "Step": ("is_json", "notes")}
NOT_CALLED = ("Conversation", "Turn", "PepeError", "PepeWarning")  # users get these, and never make them


def public():
    """Each public class, function, method and property, by the name that the manual gives it."""
    found = {}
    for name in sorted(pn.__all__, key=lambda name: (name != "Workspace", name.islower(), name)):
        thing = found[f"pn.{name}"] = getattr(pn, name)
        members = MEMBERS.get(name, ())
        if name in OPEN_CLASSES:
            ours = [base for base in thing.__mro__ if base.__module__.startswith("pepe_nb")]
            members = sorted({key for base in ours for key in vars(base) if not key.startswith("_")})
        owner = "ws" if name == "Workspace" else name
        found |= {f"{owner}.{key}": getattr(thing, key) for key in members}
    return found


def parameters(name, thing):
    """Its public parameters, or None if users don't call it."""
    short = name.removeprefix("pn.")
    if isinstance(thing, property) or short in NOT_CALLED:
        return None
    if inspect.isclass(thing) and issubclass(thing, BaseModel):
        return [_keyword(key, field) for key, field in thing.model_fields.items()]
    hidden = ("self", *INTERNAL_FIELDS.get(short, ()))
    found = [_plain(one, thing) for one in inspect.signature(thing).parameters.values()]
    if name != "ws.traces" and has_filters(found):
        hidden += tuple(FILTERS)
        found.append(inspect.Parameter("filters", inspect.Parameter.VAR_KEYWORD))
    return [parameter for parameter in found if parameter.name not in hidden]


def has_filters(parameters):
    return {parameter.name for parameter in parameters} >= set(FILTERS)


def _keyword(name, field):
    default = inspect.Parameter.empty if field.is_required() else field.get_default(call_default_factory=True)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)


def _plain(parameter, thing):
    """Without its annotation, which each version of Python prints in its own way."""
    default = parameter.default
    field = getattr(thing, "__dataclass_fields__", {}).get(parameter.name)
    is_made = field is not None and field.default_factory is not dataclasses.MISSING
    if is_made or type(default) is object:
        default = ...
    return parameter.replace(annotation=parameter.empty, default=default)


def signature(name, thing):
    if (found := parameters(name, thing)) is None:
        return ""
    call = name + str(inspect.Signature(found)).replace("=Ellipsis", "=...")
    awaited = "await " if inspect.iscoroutinefunction(thing) else ""
    return fenced(textwrap.fill(awaited + call, 100, subsequent_indent="    "), "text")


def fenced(text, language):
    return f"```{language}\n{text}\n```"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def anchors(headings):
    """As GitHub names them, with a number after each that is taken."""
    taken = Counter()
    for heading in headings:
        anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
        yield f"{anchor}-{taken[anchor]}" if taken[anchor] else anchor
        taken[anchor] += 1


def index(names):
    return ", ".join(f"[`{name}`](#{anchor})" for name, anchor in zip(names, anchors(names), strict=True))


def markdown(docstring, hidden=()):
    """A Google-style docstring, with a table for its arguments."""
    parts = []
    for place, text in enumerate(re.split(r"^(\w+:\n(?:    .*\n?)+)", docstring or "", flags=re.M)):
        title, _, body = text.partition(":\n")
        body = textwrap.dedent(body).strip()
        if place % 2 == 0:
            parts.append(text.strip())
        elif title == "Example":
            parts.append(fenced(body, "text"))
        elif title in ("Args", "Attributes"):
            items = [item.split(": ", 1) for item in re.sub(r"\n +", " ", body).splitlines()]
            rows = [[f"`{key}`", meaning] for key, meaning in items if key not in hidden]
            parts.append(table(["Argument" if title == "Args" else "Attribute", "Meaning"], rows))
        else:
            parts.append(f"**{title}:** {body}")
    return "\n\n".join(filter(None, parts))


def columns():
    """The columns of each frame, by the call that returns it."""
    models = ["local:smollm2-1.7b", "local:smollm2-360m"]
    listings = "traces conversations steps tools labels sample patterns suites runs results coverage suggest"
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        ws = pn.demo_workspace(path=folder)
        results = ws.run("support", models, progress=False)
        frames = {f"ws.{name}": getattr(ws, name)() for name in listings.split()}
        frames |= {f"ws.{name}": getattr(ws, name)("support") for name in ("cases", "audit", "history")}
        frames |= {f"pn.{name}": getattr(pn, name)(results) for name in ("assertions", "summary", "pass_k")}
        frames |= {"ws.run": results, "pn.compare": pn.compare(results), "pn.diff": pn.diff(results, results)}
        frames["ws.topics"] = ws.topics(embedding="words", progress=False)
        frames["ws.changes"] = ws.changes(by="agent")
        frames["ws.rename_tool"] = ws.rename_tool("read_file", "open_file", dry_run=True)
        frames["ws.accept"] = ws.accept(results, keep_old=True, dry_run=True)
        scored = ws.score(ws.conversations(agent="python-shop"), {"max_tool_calls": 2}, progress=False)
        for name in ("agreement", "disagreements"):
            frames[f"pn.{name}"] = getattr(pn, name)(scored, ws.labels())
    return {name: list(frame) for name, frame in frames.items()}


def functions_page():
    frames = columns()
    yield "# Functions and classes"
    yield (
        "`pn` is `import pepe_nb as pn`, and `ws` is a `pn.Workspace`. Only what is listed here is public. "
        "`**filters` stands for the filters of [`ws.traces`](#wstraces)."
    )
    yield index([name for name in public() if name.startswith(("pn.", "ws."))])
    for name, thing in public().items():
        yield f"{'##' if name.startswith('pn.') else '###'} `{name}`"
        yield signature(name, thing)
        yield markdown(inspect.getdoc(thing), INTERNAL_FIELDS.get(name.removeprefix("pn."), ()))
        if name in frames:
            yield "**Columns:** " + ", ".join(f"`{column}`" for column in frames[name]) + "."


def checks_page():
    yield "# Checks and flags"
    yield "## Checks"
    yield (
        "Each key of a case's `expect` is a check, and all must hold. Where the last column says yes, the "
        "key takes one value or a list, and each item is a check of its own. "
        "[How checks decide](grading.md) has the details."
    )
    rows = [
        [f"`{name}`", f"`{check.example}`", " ".join(check.test.__doc__.split()), "yes" if check.many else ""]
        for name, check in CHECKS.items()
        if not check.custom
    ]
    yield table(["Key", "Example", "Passes when", "List"], sorted(rows))
    yield "## Flags"
    yield "A flag marks a turn that is worth reading, and is never a verdict. `flag=` filters by it."
    yield table(["Flag", "Meaning"], [[f"`{name}`", meaning] for name, meaning in FLAGS.items()])


def commands():
    return typer.main.get_command(_app()).commands


def pytest_options():
    parser = argparse.ArgumentParser(add_help=False)
    group = SimpleNamespace(addoption=parser.add_argument)
    pytest_plugin.pytest_addoption(SimpleNamespace(getgroup=lambda *names: group))
    return parser._actions


def _row(names, value, meaning, default):
    spelt = ", ".join(f"`{name} {value}`" if value else f"`{name}`" for name in names)
    return [spelt, f"{meaning or ''} The default is `{default}`." if default else meaning or ""]


def _rows(command, params):
    for param in params:
        if param.param_type_name == "argument":
            yield _row([param.metavar or param.name.upper()], "", param.help, None)
            continue
        value = param.metavar
        if not (value or param.is_flag):
            value = "|".join(get_args(get_type_hints(inspect.unwrap(command.callback))[param.name]))
        yield _row(param.opts + param.secondary_opts, value, param.help, param.default)


def commands_page():
    yield "# Commands"
    yield (
        "`pepe-nb`, or `python -m pepe_nb`, works on the same home as `pn.Workspace()`. Every command takes "
        "`--home FOLDER`, whose default is `$PEPE_HOME` or else `~/.pepe`. "
        "[Gate a pull request](../guides/gate-a-pull-request.md) describes the exit codes and the output."
    )
    found = dict(sorted(commands().items()))
    yield index([f"pepe-nb {name}" for name in found])
    for name, command in found.items():
        yield f"## `pepe-nb {name}`"
        for paragraph in command.help.split("\n\n"):
            yield fenced(paragraph[2:], "text") if paragraph.startswith("\b\n") else paragraph
        shown = [param for param in command.params if param.name != "home" and not param.hidden]
        if has_filters(shown):
            shown = [param for param in shown if param.name not in FILTERS]
            yield "It takes the [filters](#filters)."
        if shown:
            yield table(["Argument", "Meaning"], _rows(command, shown))
    yield "## Filters"
    yield "A filter that takes a name can be repeated, which means any of those names."
    filters = [param for param in found["traces"].params if param.name in FILTERS]
    yield table(["Flag", "Keeps"], _rows(found["traces"], filters))
    yield "## pytest"
    rows = [_row(one.option_strings, one.metavar, one.help, one.default) for one in pytest_options()]
    yield table(["Flag", "Meaning"], rows)


def pages():
    makers = {"functions.md": functions_page, "checks.md": checks_page, "commands.md": commands_page}
    return {name: "\n\n".join(filter(None, [NOTICE, *make()])) + "\n" for name, make in makers.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        (FOLDER / name).write_text(text, "utf-8")
