"""Cases across the stored runs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pepe_nb.errors import PepeError, unknown
from pepe_nb.workspace.part import Part

if TYPE_CHECKING:
    from pandas import DataFrame


class CaseHistory(Part):
    def history(
        self, suite: str | Iterable[str] | None = None, cases: str | Iterable[str] | None = None
    ) -> "DataFrame":
        """Each case across the stored runs: a row for each case, run, variant and model, oldest run first.

        Args:
            suite: One suite or several; by default all that have been run.
            cases: Only the cases with these names.

        Returns:
            `suite`, `case`, `run_id`, `at`, `variant`, `model` and `pass_rate`. `changed` names what differs
            from the case's previous run, of `case`, `prompt`, `model` and `agent` (its tools, settings or
            code), and is empty if nothing does. `failing_since` is when its present series of failing runs
            began. `flakiness` is how often so far its verdict has turned from one try to the next with
            nothing changed. `attempts` counts the tries, and `reason` says why one did not pass.
        """
        from pepe_nb.analysis.history import history

        stored = self._home.history
        runs = [run for run in reversed(stored.runs()) if "scored" not in run]
        suites = _chosen("suite", suite, {name for run in runs for name in run["suites"]})

        def results(run: dict[str, Any]) -> list[dict[str, Any]]:
            return [row for row in stored.results(run["run_id"]) if row["suite"] in suites]

        frame = history((run["at"], results(run)) for run in runs if suites.intersection(run["suites"]))
        return frame[frame["case"].isin(_chosen("case", cases, set(frame["case"])))].reset_index(drop=True)


def _chosen(what: str, given: str | Iterable[str] | None, known: set[str]) -> set[str]:
    names = known if given is None else {given} if isinstance(given, str) else set(given)
    if missing := names - known:
        raise PepeError(f"No stored run has that {what}: {unknown(what, min(missing), known)}")
    return names
