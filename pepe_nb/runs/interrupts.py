"""One interrupt stops a cell's later runs too, although the interrupted run returns and doesn't raise."""

import inspect
import sys
import threading
from types import FrameType
from typing import Any

# The cell that was interrupted. A script has no cells, so there it is the call that a loop may make again.
_stopped: list[object] = []
_CELL = "the running cell"


def note_interrupt() -> None:
    if threading.current_thread() is not threading.main_thread():
        return
    shell: Any = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    _stopped[:] = [_CELL if shell else _call_site()]
    for event in ("pre_run_cell", "post_run_cell") if shell else ():
        if _forget not in shell.events.callbacks[event]:
            shell.events.register(event, _forget)


def follows_interrupt() -> bool:
    """Whether a run that is started here should spend nothing."""
    on_main = threading.current_thread() is threading.main_thread()
    return on_main and bool(_stopped) and _stopped[0] in (_CELL, _call_site())


def _forget(*details: object) -> None:
    _stopped.clear()


def _call_site() -> tuple[FrameType | None, int]:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("pepe_nb."):
        frame = frame.f_back
    return frame, frame.f_lineno if frame else 0
