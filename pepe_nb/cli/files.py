"""Files named on the command line: results to read, and outputs to check before anything is spent."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from pepe_nb.errors import PepeError

if TYPE_CHECKING:
    from pandas import DataFrame

    from pepe_nb.home import Home

REPORT_ENDINGS = (".html", ".htm", ".md", ".markdown")


def load_results(home: "Home", source: str | None) -> "DataFrame":
    """The results in a file, or those of the run with this id; of the latest run for None."""
    from pepe_nb.analysis.frames import results_frame
    from pepe_nb.analysis.loading import read_results

    if source and (not source.isalnum() or os.path.isfile(source)):  # noqa: PTH113 (pathlib's can raise)
        return read_results(_absolute(Path(source)))
    return results_frame(home.history.results(home.history.find(source)[0]))


def baseline_for(
    home: "Home", results: "DataFrame", text: str | None, by: list[str] | None = None
) -> "str | DataFrame | None":
    """What a report's --baseline means: one of these results' own agents, or else earlier results."""
    from pepe_nb.analysis import agents
    from pepe_nb.analysis.table import attempts

    table = attempts(results)
    sides = [name for name in by or () if name not in agents.about_cases(table, by)]
    choices = [sides] if sides else [["model"], ["variant"], agents.AGENT]
    if text is None or any(text in set(agents.labels(table, names)) for names in choices):
        return text
    return load_results(home, text)


def check_writable(paths: list[Path], *, keep: str | None = None) -> None:
    """Raise unless each path can be written, and is neither another of them nor the file to keep."""
    targets = [_absolute(path) for path in paths]
    for path, target in zip(paths, targets, strict=True):
        if keep and target == _absolute(Path(keep)):
            raise PepeError(f"{path} is being read, and would be overwritten. Write to another file.")
        if targets.count(target) > 1:
            raise PepeError(f"{path} is named for two outputs. Give each its own file.")
        try:
            if target.exists() and not target.is_file():
                raise PepeError(f"Can't write {path}: it is a folder or a device. Name a file.")
            tempfile.TemporaryFile(dir=next(folder for folder in target.parents if folder.exists())).close()
        except OSError as error:
            raise PepeError(f"Can't write {path}: {error.strerror}. Choose another place.") from None


def check_report(path: Path) -> None:
    if path.suffix.lower() not in REPORT_ENDINGS:
        raise PepeError(f"Can't write a report to {path}. End the name in .html or .md.")


def check_export(path: Path) -> None:
    """Write a one-row trial, which finds an unknown format or a missing extra."""
    from pandas import DataFrame

    from pepe_nb.reports.export import export

    with tempfile.TemporaryDirectory() as folder:
        trial = Path(folder, path.name)
        try:
            export(DataFrame([{"suite": "s", "case": "c", "model": "m", "passed": True}]), trial)
        except PepeError as error:
            raise PepeError(str(error).replace(str(trial), str(path))) from None


def _absolute(path: Path) -> Path:
    try:
        return path.expanduser().resolve()
    except (OSError, RuntimeError) as error:  # an unknown ~user, or a loop of links
        raise PepeError(f"Can't use the path {path}: {error}") from None
