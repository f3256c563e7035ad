"""What becomes of a run's results: the gates that decide its exit code, and the files written from it."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pepe_nb.cli.output import FAILED, USAGE, dated, note, print_json
from pepe_nb.errors import PepeError
from pepe_nb.notes import lines
from pepe_nb.runs.printing import say

if TYPE_CHECKING:
    from pandas import DataFrame

    from pepe_nb.workspace.workspace import Workspace

Rows = list[dict[str, Any]]
REPORT_ENDINGS = (".html", ".htm", ".md", ".markdown")


class Outcome:
    """Made before the run, so that a bad path, baseline or threshold costs no request."""

    def __init__(
        self,
        ws: "Workspace",
        baseline: str | None,
        min_pass_rate: float | None,
        junit: Path | None,
        reports: list[Path],
        exports: list[Path],
        by: list[str] | None = None,
    ) -> None:
        if min_pass_rate is not None and not 0 <= min_pass_rate <= 1:
            raise PepeError(f"--min-pass-rate is from 0 to 1, such as 0.9, not {min_pass_rate:g}.")
        self._ws, self._min_pass_rate, self._by = ws, min_pass_rate, by or None
        self._junit, self._reports, self._exports = junit, reports, exports
        self._paths = [*([junit] if junit else []), *reports, *exports]
        check_writable(self._paths, keep=baseline)
        for path in reports:
            _check_report(path)
        for path in exports:
            _check_export(path)
        self.baseline = None if baseline is None else ws._results_in(baseline)

    def check_baseline_covers(self, planned: Rows) -> None:
        """Refuse a baseline that no result of this run could be compared with, or a column that it lacks."""
        if self.baseline is None and not self._by:
            return
        from pepe_nb.analysis.diff import pair_up
        from pepe_nb.analysis.gates import baseline_faults
        from pepe_nb.analysis.table import detailed, require_columns

        table = detailed(self._ws._results_frame(planned))
        require_columns(table, self._by or ())
        if self.baseline is not None and (faults := baseline_faults(pair_up(detailed(self.baseline), table))):
            raise PepeError(f"Nothing was run: {faults[0]}.")

    def settle(self, rows: Rows, *, interrupted: bool = False) -> int:
        """Apply the gates, write the files, and return the exit code."""
        say(f"run {rows[0]['run_id']}", "dim", error=True)
        passed = all(row["status"] == "passed" for row in rows)
        # An ordinary run is settled without loading pandas.
        excused = any(
            row.get("known_failure") or row.get("flaky") or row["status"] == "skipped" for row in rows
        )
        gated = excused or self.baseline is not None or self._min_pass_rate is not None
        if gated or self._paths:
            results = self._ws._results_frame(rows)
            if gated and not interrupted:
                passed = self._gate(results)
            if not self._write(results, interrupted=interrupted):
                return USAGE
        return 0 if passed else FAILED

    def _gate(self, results: "DataFrame") -> bool:
        from pepe_nb.analysis.diff import pair_up
        from pepe_nb.analysis.display import percent
        from pepe_nb.analysis.gates import gate, notices
        from pepe_nb.analysis.table import detailed

        table = detailed(results)
        pairs = [] if self.baseline is None else pair_up(detailed(self.baseline), table)
        for notice in lines(notices(table, pairs)):
            say(f"! {notice}", "yellow")
        reasons = gate(table, baseline=self.baseline, min_pass_rate=self._min_pass_rate, by=self._by)
        met = (
            []
            if self.baseline is None
            else ["nothing fails that the baseline doesn't have failing in the same way"]
        )
        if self._min_pass_rate is not None:
            met.append(f"the pass rate is at least {percent(self._min_pass_rate, 2)}")
        grounds = ", and ".join(met) or "nothing else failed"
        say(*(("gate failed:", "red") if reasons else (f"gate passed: {grounds}", "green")))
        for reason in reasons:
            say(f"  {reason}")
        return not reasons

    def _write(self, results: "DataFrame", *, interrupted: bool) -> bool:
        """Write every file that can be written. False if one could not."""
        from pepe_nb.reports.export import export
        from pepe_nb.reports.report import report

        writes: list[Callable[[], Path]] = []
        if self._junit:
            writes.append(partial(export, results, self._junit, "junit"))
        writes += [partial(report, results, path, self.baseline) for path in self._reports]
        if interrupted:  # half a run must not replace a good baseline
            note(*(f"{path} was not written, since the run was interrupted." for path in self._exports))
        else:
            writes += [partial(export, results, path) for path in self._exports]
        written = True
        for write in writes:
            try:
                say(f"wrote {write()}", "dim", error=True)
            except PepeError as error:
                say(f"✗ {error} The results are stored; see pepe-nb runs.", "red", error=True)
                written = False
        return written


def print_results_json(rows: Rows) -> None:
    print_json([dated(row) | {"passed": row["status"] == "passed"} for row in rows])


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


def _check_report(path: Path) -> None:
    if path.suffix.lower() not in REPORT_ENDINGS:
        raise PepeError(f"Can't write a report to {path}. End the name in .html or .md.")


def _check_export(path: Path) -> None:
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
