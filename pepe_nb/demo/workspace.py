"""The demo home: a support agent with a real model's responses on record, and a shop's conversations."""

import json
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from pepe_nb.errors import PepeError
from pepe_nb.traces.trace import Trace
from pepe_nb.workspace.workspace import Workspace

if TYPE_CHECKING:
    from pepe_nb.agents.function_agent import FunctionAgent

HOME = Path(__file__).parent / "home"
TRACES = Path(__file__).parent / "traces.jsonl"
CONVERSATIONS = Path(__file__).parent / "conversations.jsonl"
MODELS = ["local:smollm2-1.7b", "local:smollm2-360m"]
SHOP = "python-shop"
SOUL = Path("projects", "default", "agents", "support", "SOUL.md")


def demo_workspace(live: bool = False, path: str | os.PathLike[str] | None = None) -> Workspace:
    """A fresh copy of the demo: the agent `support`, its traces, and the suite `support`.

    It also holds conversations in which `python-shop`, a plain Python agent with no model, takes actions.
    They are labelled good or bad by a check of the shop's state.

    Args:
        live: Run the local models, which the first run downloads. By default they answer from
            recordings, and a request that was never recorded is an error.
        path: A new or empty folder for the copy; by default a temporary one.
    """
    copy_home(folder := empty_folder(path), live=live)
    ws = Workspace(folder)
    ws._home.traces.add([*demo_traces(), *demo_traces(CONVERSATIONS)])
    ws._home.functions[SHOP] = _shop_agent
    return ws


def _shop_agent() -> "FunctionAgent":
    from pepe_nb.demo import shop  # only when a case needs it, since it marks tools for the whole process

    return shop.agent()


def demo_traces(path: Path = TRACES) -> list[Trace]:
    return [Trace.from_dict(json.loads(line)) for line in path.read_bytes().splitlines()]


def empty_folder(path: str | os.PathLike[str] | None) -> Path:
    """That folder, or else a temporary one."""
    folder = Path(tempfile.mkdtemp(prefix="pepe_nb-demo-") if path is None else path).expanduser()
    if any(folder.glob("*")):
        raise PepeError(
            f"{folder} is not empty, and the demo overwrites nothing. Give it a new folder, "
            "or open a demo that is already there with pn.Workspace."
        )
    return folder


def copy_home(folder: Path, *, live: bool) -> None:
    """Copy the demo's files, which is all of it but the traces."""
    try:
        # File by file, since copytree would carry over the modes of a read-only install.
        for source in filter(Path.is_file, HOME.rglob("*")):
            target = folder / source.relative_to(HOME)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(source.read_bytes())
    except OSError as error:
        raise PepeError(
            f"Can't make the demo in {folder}: {error.strerror}. Give it another folder."
        ) from None
    use_persona(folder, "good")
    if live:
        config = json.loads((HOME / "config.json").read_bytes())
        for connection in config["models"].values():
            del connection["recordings"]
        (folder / "config.json").write_text(json.dumps(config, indent=2), "utf-8")


def use_persona(folder: Path, name: str) -> None:
    (folder / SOUL).write_bytes((folder / "personas" / f"{name}.md").read_bytes())
