"""Run the notebooks again and save their outputs: python notebooks/refresh.py [NOTEBOOK ...]"""

import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

import pepe_nb as pn

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def execute(notebook: nbformat.NotebookNode, scratch: Path) -> None:
    """Run every cell in a new kernel, whose working folder, temporary files and home are in `scratch`."""
    pn.demo_workspace(path=scratch / ".pepe")
    env = os.environ | {"PEPE_HOME": str(scratch / ".pepe"), "TMPDIR": str(scratch)}
    env.pop("PEPE_CONFIG", None)
    client = NotebookClient(notebook, store_widget_state=False, record_timing=False, coalesce_streams=True)
    client.execute(cwd=str(scratch), env=env)


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        execute(notebook, scratch)
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            # With no kernel behind it, a widget's view is an error message that hides its static form.
            output.get("data", {}).pop(WIDGET_VIEW, None)
    path.write_text(nbformat.writes(notebook).replace(scratch.as_posix(), "~") + "\n", "utf-8")


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb"))):
        start = time.monotonic()
        refresh(path)
        print(f"{path.name}: {time.monotonic() - start:.0f} s")
