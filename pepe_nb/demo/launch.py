"""Opening the notebooks in JupyterLab, and the dashboard in Voilà.

Both servers run in this process, so that whatever stops the command stops them and their kernels too.
"""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

from pepe_nb.errors import PepeError, closest, require
from pepe_nb.home import Home

_PACKAGED = Path(__file__).with_name("notebooks")  # a wheel has them here, and a clone at its top
NOTEBOOKS = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "notebooks"
_WATCH_SECONDS = 0.2  # so short that no page can start a run and crash between two looks
_ABANDONED_AFTER = 50  # looks at a kernel with no page, so that a short break in the line ends nothing


def lab(folder: Path | None, extra_args: list[str]) -> None:
    """Copy the notebooks into a folder, and serve it with the quickstart open."""
    application = require("jupyterlab.labapp", "lab").LabApp
    folder = (folder or Path("pepe-nb-notebooks")).expanduser().resolve()
    kept = copy_notebooks(folder)
    print(f"The notebooks are in {folder}", flush=True)
    if kept:
        print(f"Your own {', '.join(kept)} stayed. Delete a notebook to get a new copy.", flush=True)
    settings = {
        "LabApp.default_url": "/lab/tree/01_quickstart.ipynb",
        "ServerApp.allow_root": "True",  # as in most containers
    }
    _serve(application, folder, settings, extra_args)


def dashboard(home: Path | None, extra_args: list[str]) -> None:
    """Serve the three widgets on this home, on loopback and behind a token."""
    voila = require("voila.app", "lab").Voila

    class Dashboard(voila):  # type: ignore[misc, valid-type]
        @property
        def connection_url(self) -> str:
            """What the browser opens. Voilà leaves the token out, and appends a path: hence the #."""
            return f"{super().connection_url}{self.base_url[1:]}?token={self.identity_provider.token}#"

        def init_settings(self) -> Any:
            self.voila_configuration.prelaunch_hook = _prepare_page
            return super().init_settings()

        def listen(self) -> None:
            from tornado.ioloop import PeriodicCallback

            watch = partial(end_abandoned_kernels, self.kernel_manager, {})
            PeriodicCallback(watch, 1000 * _WATCH_SECONDS).start()
            super().listen()

    opened = Home(home)
    os.environ.update(PEPE_HOME=str(opened.path), PEPE_CONFIG=str(opened.config_path.absolute()))
    print(f"The dashboard shows {opened.path}", flush=True)
    if warning := missing_home(opened.path):
        print(warning, file=sys.stderr, flush=True)
    settings = {
        "Voila.ip": "127.0.0.1",
        "Voila.auto_token": "True",
        "VoilaConfiguration.show_tracebacks": "True",  # or a damaged store is only "an error in cell 1"
    }
    _serve(Dashboard, NOTEBOOKS / "dashboard.ipynb", settings, extra_args)


def _prepare_page(request: Any, notebook: Any, cwd: str) -> None:
    notebook.metadata.title = "pepe_nb"
    # Voilà's template would fetch an icon font, which we don't use, from a CDN.
    request.add_header("Content-Security-Policy", "style-src 'self' 'unsafe-inline' blob:")
    # Reading this sets a cookie. Without it a closed page can't end its kernel, where a run goes on spending.
    _ = request.xsrf_token


async def end_abandoned_kernels(kernels: Any, absences: dict[str, int]) -> None:
    """A page ends its kernel as it closes. After a crash it can't, and a run there would go on spending."""
    for kernel in kernels.list_kernels():
        key = kernel["id"]
        if kernel["connections"]:
            absences[key] = 0
        elif key in absences:  # else its page is still loading
            absences[key] += 1
            if absences[key] == _ABANDONED_AFTER:
                await kernels.shutdown_kernel(key)


def missing_home(home: Path) -> str | None:
    """A warning if the folder isn't there, since its name may have been mistyped."""
    if home.exists():
        return None
    beside = [path.name for path in home.parent.glob("*") if path.is_dir()]
    guess = f" Did you mean {home.with_name(name)}?" if (name := closest(home.name, beside)) else ""
    return f"The folder {home} does not exist.{guess} It will be made if you save anything here."


def copy_notebooks(folder: Path) -> list[str]:
    """Copy the notebooks that the folder lacks, and return the names of those there that differ from ours."""
    kept = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for source in sorted(NOTEBOOKS.glob("*.ipynb")):
            target, content = folder / source.name, source.read_bytes()
            if not target.exists():
                target.write_bytes(content)
            elif target.read_bytes() != content:
                kept.append(source.name)
    except OSError as error:
        raise PepeError(
            f"Can't copy the notebooks to {folder}: {error.strerror}. Name a folder: pepe-nb lab FOLDER."
        ) from None
    return kept


def _serve(application: type, path: Path, settings: dict[str, str], extra_args: list[str]) -> None:
    # Otherwise a "python3" kernel that the user registered from another environment may be chosen.
    os.environ.setdefault("JUPYTER_PREFER_ENV_PATH", "1")
    # Jupyter refuses a setting that is given twice, so ours give way to the user's.
    given = {_setting(argument) for argument in extra_args if argument.startswith("-")}
    ours = [f"--{name}={value}" for name, value in settings.items() if _setting(name) not in given]
    application.launch_instance(argv=[str(path), *ours, *extra_args])  # type: ignore[attr-defined]


def _setting(argument: str) -> str:
    """`allow_root`, for both `--allow-root` and `--ServerApp.allow_root=True`."""
    return argument.partition("=")[0].lstrip("-").rpartition(".")[2].replace("-", "_")
