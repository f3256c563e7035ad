"""Agents that another process can import."""

import os
import signal
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import pepe_nb as pn


@pn.tool(kind="lookup")
def where() -> str:
    """Name the process."""
    return f"Hello from {os.getpid()}"


def greeter(prompt):
    return where()


def dies_once(prompt):
    """A prompt that is a path kills the worker, the first time."""
    if prompt.startswith("/") and not Path(prompt).exists():
        Path(prompt).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return "Hello"


def counting_turns(prompt, history):
    return f"turn {len(history) // 2 + 1}"


@contextmanager
def open_notebook(case):
    """Leaves a file for each entry and each exit, in the folder that the case names."""
    page = Path(case.meta["folder"]) / uuid.uuid4().hex
    page.with_suffix(".entered").touch()
    try:
        yield []
    finally:
        time.sleep(case.meta.get("closing", 0))
        page.with_suffix(".left").touch()


@pn.tool(kind="action")
def jot(word: str) -> str:
    pn.environment().append(word)
    return " ".join(pn.environment())


def jotting(prompt):
    written = jot(prompt)
    if prompt == "crash":
        raise ValueError("no ink")
    time.sleep(60 if prompt == "hang" else 0.05)
    return written


jotter = pn.FunctionAgent(jotting, tools=[jot], version="1")
notebook = pn.Environment(open_notebook, state=lambda words: {"words": words})
