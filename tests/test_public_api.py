"""What released programs rely on. A line of public_api.txt is never changed or removed."""

import inspect
import subprocess
import sys
from pathlib import Path

import typer
from pydantic import BaseModel

import pepe_nb as pn
from pepe_nb.cli.main import _app

PINNED = Path(__file__).parent / "data" / "public_api.txt"


def arguments(name, function):
    yield name
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters):
        how = f"at {place}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else "by name"
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        if parameter.kind is not parameter.VAR_KEYWORD:
            yield f"{name}({parameter.name}{default}) {how}"


def members(kind):
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("pepe_nb")]
    fields = dict.fromkeys(getattr(kind, "__dataclass_fields__", ()))
    return fields | {key: member for base in ours for key, member in vars(base).items()}


def names():
    for name in pn.__all__:
        thing = getattr(pn, name)
        if inspect.isclass(thing) and issubclass(thing, Exception):
            yield name
        elif inspect.isclass(thing) and issubclass(thing, BaseModel):
            yield from (f"{name}.{field}" for field in thing.model_fields)
        else:
            yield from arguments(name, thing)
        for key, member in members(thing).items() if inspect.isclass(thing) else ():
            if not key.startswith(("_", "model_")):
                yield from (
                    arguments(f"{name}.{key}", member) if inspect.isfunction(member) else [f"{name}.{key}"]
                )


def columns(folder):
    ws = pn.demo_workspace(path=folder)
    results = ws.run("support", ["local:smollm2-1.7b", "local:smollm2-360m"], progress=False)
    listings = "traces conversations steps tools labels sample patterns suites runs results coverage suggest"
    frames = {name: getattr(ws, name)() for name in listings.split()}
    frames |= {name: getattr(ws, name)("support") for name in ("cases", "audit")}
    frames |= {name: getattr(pn, name)(results) for name in ("assertions", "summary", "pass_k")}
    frames |= {"compare": pn.compare(results, "local:smollm2-360m"), "diff": pn.diff(results, results)}
    scored = ws.score(ws.conversations(agent="python-shop"), {"max_tool_calls": 2}, progress=False)
    frames |= {name: getattr(pn, name)(scored, ws.labels()) for name in ("agreement", "disagreements")}
    return [f"{name}[{column}]" for name, frame in frames.items() for column in frame]


def flags():
    group = typer.main.get_command(_app())
    for name, command in group.commands.items():
        yield f"pepe-nb {name}"
        yield from (f"pepe-nb {name} {flag}" for p in command.params for flag in p.opts if flag[0] == "-")


def test_nothing_released_is_lost_and_nothing_new_is_unpinned(tmp_path):
    today, pinned = {*names(), *columns(tmp_path), *flags()}, set(PINNED.read_text("utf-8").splitlines())
    assert sorted(pinned - today) == [], "released programs would break"
    assert sorted(today - pinned) == [], f"add these to {PINNED.name}, or make them private"


def test_importing_changes_nothing_and_loads_no_dependency():
    code = """
import asyncio, logging, os, random, signal, sys, threading, warnings

def state():
    return (
        dict(os.environ), list(sys.path), list(sys.meta_path), list(warnings.filters), random.getstate(),
        threading.active_count(), threading.Thread.start, asyncio.run, asyncio.Task, sys.excepthook,
        list(logging.root.handlers), logging.root.level, signal.getsignal(signal.SIGINT),
    )

before, modules = state(), set(sys.modules)
import pepe_nb
assert state() == before
loaded = {name.partition(".")[0] for name in set(sys.modules) - modules}
assert loaded - sys.stdlib_module_names == {"pepe_nb"}
"""
    subprocess.run([sys.executable, "-c", code], check=True)
