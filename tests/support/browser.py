"""A real JupyterLab and a real Chromium, both kept to loopback.

with chromium() as page, jupyterlab(tmp_path) as lab:
    lab.write("demo.ipynb", "import pepe_nb as pn", "pn.TraceBrowser(pn.Workspace())")
    lab.run(page, "demo.ipynb")
    page.get_by_role("button", name="promote").first.click()
"""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import httpx
import pytest

_FOLDERS = (
    "JUPYTER_CONFIG_DIR",
    "JUPYTER_DATA_DIR",
    "JUPYTER_RUNTIME_DIR",
    "IPYTHONDIR",
    "JUPYTERLAB_SETTINGS_DIR",
    "JUPYTERLAB_WORKSPACES_DIR",
)
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
LAB_FLAGS = [
    "--no-browser",
    "--allow-root",
    "--LabApp.expose_app_in_browser=True",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]
_IDLE = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"


@contextmanager
def chromium(width=1280, height=1400, scale=1):
    """Yield a page whose requests to anywhere but this machine fail. Skips the test without Chromium."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        try:
            yield local_page(browser, width, height, scale)
        finally:
            browser.close()


def local_page(browser, width=1280, height=1400, scale=1):
    page = browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=scale)
    page.set_default_timeout(90_000)
    page.route(
        lambda url: urlsplit(url).hostname not in ("127.0.0.1", "localhost"), lambda route: route.abort()
    )
    return page


def jupyter_environment(folder):
    """Environment variables that keep Jupyter's own files in this folder, and use this Python."""
    env = os.environ | {name: str(Path(folder, name.lower())) for name in _FOLDERS}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    for plugin, settings in _SETTINGS.items():
        path = Path(env["JUPYTERLAB_SETTINGS_DIR"], "@jupyterlab", f"{plugin}.jupyterlab-settings")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    return env


@dataclass
class Lab:
    root: Path
    url: str  # with its token

    def write(self, name, *sources):
        """Write a notebook with a code cell for each source."""
        import nbformat

        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(text) for text in sources])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(notebook, self.root / name)

    def run(self, page, name):
        """Open a notebook and start all of its cells."""
        page.goto(urljoin(self.url, f"/lab/tree/{name}?{urlsplit(self.url).query}&reset"))
        page.wait_for_function(_IDLE)
        page.evaluate("jupyterapp.shell.collapseLeft()")
        command(page, "notebook:run-all-cells")


class Notebook:
    """One open notebook that many tests share, since JupyterLab and a kernel take long to start."""

    def __init__(self, lab, page):
        self.page, self._gate, self._shown = page, lab.root / "gate", 0
        lab.write("shared.ipynb", "import pathlib, time\nimport pepe_nb as pn", "", "")
        lab.run(page, "shared.ipynb")

    def run(self, cell, source):
        """Put this in a cell, and start it."""
        self.page.evaluate(
            """([index, source]) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.widgets[index].model.sharedModel.setSource(source);
                notebook.activeCellIndex = index;
            }""",
            [cell, source],
        )
        command(self.page, "notebook:run-cell")

    def show(self, source):
        """Run code that leaves a widget in `shown`, and return where that widget is."""
        self._shown += 1
        self.run(1, f"{source}\nshown.add_class('shown-{self._shown}')")
        widget = self.page.locator(f".shown-{self._shown} .pn")
        widget.locator(".pn-page > *").first.wait_for()
        return widget

    def sources(self):
        return self.page.evaluate(
            "jupyterapp.shell.currentWidget.content.widgets.map(cell => cell.model.sharedModel.getSource())"
        )

    @contextmanager
    def busy(self):
        """Keep the kernel in a cell until the block ends."""
        gate = f"pathlib.Path({str(self._gate)!r})"
        self.run(2, f"{gate}.touch()\nwhile {gate}.exists(): time.sleep(0.05)")
        wait_for(self._gate.exists, self._gate.with_name("server.log"))
        try:
            yield
        finally:
            self._gate.unlink()


def command(page, name, **args):
    """Start a JupyterLab command, such as `apputils:change-theme` with `theme="JupyterLab Dark"`."""
    page.evaluate("([name, args]) => void jupyterapp.commands.execute(name, args)", [name, args])


@contextmanager
def jupyterlab(folder):
    """Yield a running `Lab` that serves `folder`. Its kernels inherit this process's environment."""
    with serving(folder, "lab", folder, *LAB_FLAGS) as url:
        yield Lab(folder, url)


def _answers(url):
    try:
        httpx.get(url, trust_env=False)
    except httpx.TransportError:
        return False
    return True


def wait_for(find, log):
    deadline = time.monotonic() + 120
    while not (found := find()):
        assert time.monotonic() < deadline, log.read_text()
        time.sleep(0.2)
    return found


@contextmanager
def serving(folder, *arguments, python=sys.executable, **variables):
    """Run a pepe-nb command in the folder, and yield the address that it prints.

    Its port is below those that the system hands out by itself, and it tries the next if that is taken.
    """
    log = folder / "server.log"
    env = jupyter_environment(folder / ".jupyter") | {"TMPDIR": str(folder)} | variables
    with log.open("w") as output:
        process = subprocess.Popen(
            [python, "-m", "pepe_nb", *arguments, "--port", str(random.randrange(20_000, 30_000))],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        address = re.compile(r"http://127\.0\.0\.1:\S+token=\w{32,}")
        wait_for(lambda: process.poll() is not None or address.search(log.read_text()), log)
        assert process.poll() is None, log.read_text()
        url = address.search(log.read_text())[0]
        wait_for(lambda: _answers(url), log)  # JupyterLab prints it before it listens
        yield url
    finally:
        process.terminate()
        process.wait(60)
    with pytest.raises(httpx.ConnectError):
        httpx.get(url, trust_env=False)
