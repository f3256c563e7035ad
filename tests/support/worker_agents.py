"""Agents that another process can import."""

import os
import signal
from pathlib import Path

import pepe_nb as pn


@pn.tool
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
