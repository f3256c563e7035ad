"""What the manual shows, and so what programs rely on.

After you add to it, remake the list with `python tests/test_public_api.py`. A line that this removes or
changes breaks released programs, and needs an upgrade step in CHANGELOG.md.
"""

import inspect
import re
import subprocess
import sys
from pathlib import Path

from support.pages import reference

PINNED = Path(__file__).parent / "data" / "public_api.txt"
REFERENCE = reference()


def names():
    for name, thing in REFERENCE.public().items():
        yield name
        for place, parameter in enumerate(REFERENCE.parameters(name, thing) or ()):
            how = f"at {place}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else "by name"
            default = "" if parameter.default in (parameter.empty, ...) else f"={parameter.default!r}"
            if parameter.kind is parameter.VAR_KEYWORD:
                yield f"{name}({parameter})"
            else:
                yield f"{name}({parameter.name}{default}) {how}"
        if name in ("pn.Conversation", "pn.Turn"):
            attributes = inspect.getdoc(thing).partition("Attributes:")[2]
            yield from (f"{name[3:]}.{key}" for key in re.findall(r"^    (\w+):", attributes, re.MULTILINE))


def columns():
    return [f"{name}[{column}]" for name, found in REFERENCE.columns().items() for column in found]


def flags():
    for name, command in REFERENCE.commands().items():
        yield f"pepe-nb {name}"
        params = [param for param in command.params if not param.hidden]
        if name != "traces" and REFERENCE.has_filters(params):
            yield f"pepe-nb {name} FILTERS"
            params = [param for param in params if param.name not in REFERENCE.FILTERS]
        spellings = [flag for param in params for flag in param.opts + param.secondary_opts]
        yield from (f"pepe-nb {name} {flag}" for flag in spellings if flag.startswith("-"))
    yield from (f"pytest {option.option_strings[0]}" for option in REFERENCE.pytest_options())


def surface():
    checks = [f"check {name}" for name, check in REFERENCE.CHECKS.items() if not check.custom]
    return {*names(), *columns(), *flags(), *checks, *(f"flag {name}" for name in REFERENCE.FLAGS)}


def test_nothing_released_is_lost_and_nothing_new_is_unpinned():
    today, pinned = surface(), set(PINNED.read_text("utf-8").splitlines())
    assert sorted(pinned - today) == [], "released programs would break"
    assert sorted(today - pinned) == [], "run python tests/test_public_api.py, or make these private"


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


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(surface())), "utf-8")
