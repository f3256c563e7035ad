"""The tests that `--pepe-suite` adds. Collecting checks everything; only running makes requests."""

import warnings
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

import pytest

from pepe_nb.cli.arguments import choose_agent, choose_environment, choose_variants, meta_pairs, split_commas
from pepe_nb.errors import PepeError
from pepe_nb.notes import Note, PepeWarning, lines
from pepe_nb.runs.launch import run_blocking
from pepe_nb.runs.options import Options
from pepe_nb.runs.plan import Plan, run_columns
from pepe_nb.runs.result import Result
from pepe_nb.text import printable, shorten
from pepe_nb.workspace.workspace import Workspace

_ROOT = "evals"
_REPORTED = ("suite", "case", "case_id", "variant", "model", "repeat", "status", "flaky", "retries")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session):
        # Last, so that conftest files have registered their checks by then.
        report.result.append(Suites.from_parent(collector, name=_ROOT, nodeid=_ROOT))
    return report


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Outcomes())


class Outcomes:
    """Reads each test's results from its report, which is all that reaches us from an xdist worker."""

    def __init__(self) -> None:
        self._rows: list[dict[str, Any]] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CaseTest) and report.when == "call":
            vars(report)["pepe_rows"] = [
                {key: getattr(one, key) for key in _REPORTED} for one in item.results
            ]
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._rows += getattr(report, "pepe_rows", [])

    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """A test that diverged counts as a failure, and is named apart."""
        statuses = {row["status"] for row in getattr(report, "pepe_rows", [])} - {"passed"}
        return ("failed", "D", "DIVERGED") if report.failed and statuses == {"diverged"} else None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """Each flaky test passes, so only all of them together can show that the agent got worse."""
        outcome = yield
        if any(row["flaky"] for row in self._rows) and not hasattr(session.config, "workerinput"):
            from pepe_nb.analysis.frames import results_frame
            from pepe_nb.analysis.gates import too_flaky
            from pepe_nb.analysis.table import detailed

            if reasons := too_flaky(detailed(results_frame(self._rows)), None):
                session.shouldfail = printable("; ".join(reasons))
                raise session.Failed(session.shouldfail)
        return outcome


class Suites(pytest.Collector):
    def collect(self) -> Iterator["CaseTest"]:
        given = self.config.option
        try:
            ws = Workspace(given.pepe_home, allow_exec=given.pepe_allow_exec)
            options = Options(
                suite=split_commas(given.pepe_suite),
                meta=meta_pairs(given.pepe_meta),
                models=split_commas(given.pepe_models),
                agent=choose_agent(given.pepe_agent, given.pepe_server, None),
                agents=choose_variants(given.pepe_agents),
                user=given.pepe_user,
                repeats=given.pepe_repeats,
                confirm=given.pepe_confirm,
                timeout=given.pepe_timeout,
                allow_tools=split_commas(given.pepe_allow_tools) or (),
                tool_results=given.pepe_tool_results,
                environment=choose_environment(given.pepe_environment),
                judge_model=given.pepe_judge_model,
                cache=given.pepe_cache,
            )
            plan = ws._plan(options)
        except PepeError as error:
            raise self.CollectError(printable(str(error))) from None
        _warn(plan.notes)
        taken = Counter[str]()
        for _, tries in groupby(plan.attempts, lambda attempt: attempt.result.key[:4]):
            attempts = list(tries)
            first = attempts[0].result
            name = printable(f"{first.suite}::{shorten(first.case, 120)}")
            sides = [first.variant] * bool(options.agents) + [first.model] * bool(options.models)
            label = printable(f"[{'-'.join(sides)}]") if sides else ""
            taken[name + label] += 1
            if taken[name + label] > 1:
                name += f" ({first.case_id})"
            own = replace(
                options,
                suite=first.suite,
                cases=first.case_id,
                models=options.models and first.model,
                agents=options.agents and {first.variant: options.agents[first.variant]},
            )
            part = replace(plan, options=own, attempts=attempts)
            name += label
            # Given as text, the id is parsed just as --lf parses it later, whatever the name holds.
            yield CaseTest.from_parent(self, name=name, nodeid=f"{_ROOT}::{name}", ws=ws, plan=part)


class CaseTest(pytest.Item):
    """One case on one model, with its repeats. Each time it runs, it is stored as a run of its own."""

    def __init__(self, *, ws: Workspace, plan: Plan, **node: Any) -> None:
        super().__init__(**node)
        self._ws, self._plan = ws, plan
        self.results: list[Result] = []
        self.add_marker("pepe")
        if (first := plan.results[0]).status == "skipped":
            self.add_marker(pytest.mark.skip(reason=printable(first.failures[0])))

    def runtest(self) -> None:
        run = run_columns(self._plan.options)
        attempts = [
            replace(attempt, result=replace(attempt.result, **run)) for attempt in self._plan.attempts
        ]
        runner = self._ws._runner(replace(self._plan, attempts=attempts))
        run_blocking(runner)
        if runner.interrupted:
            raise KeyboardInterrupt
        _warn(runner.notes())
        if all(result.known_failure and result.passed for result in runner.plan.results):
            _warn([Note("known_failure_passes", self.name)])
        self.results = runner.plan.results
        if any(result.flaky for result in self.results):
            _warn([Note("passed_when_tried_again", self.name)])
        if failed := [result for result in self.results if not (result.passed or result.flaky)]:
            share = f" ({len(failed)} of {len(attempts)} tries)" if len(attempts) > 1 else ""
            reasons = "; ".join(dict.fromkeys(reason for result in failed for reason in result.failures))
            if all(result.known_failure and result.status == "failed" for result in failed):
                pytest.xfail(printable(f"known failure: {reasons}"))
            if all(result.status == "diverged" for result in failed):
                reasons = f"diverged: {reasons}"
            pytest.fail(printable(f"{reasons}{share}\n\n{_turn(failed[0])}"), pytrace=False)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, PepeError):
            return printable(str(excinfo.value))
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[str, int, str]:
        return _ROOT, 0, self.name


def _turn(result: Result) -> str:
    parts = {
        "prompt": result.prompt,
        "tools": ", ".join(result.tools) or "none",
        "reply": result.reply,
        "recorded": result.recorded,
        "steps": result.trace_id and f"pepe-nb traces {result.trace_id}",
    }
    return "\n".join(f"{label + ':':<10}{shorten(text, 1000)}" for label, text in parts.items() if text)


def _warn(notes: list[Note]) -> None:
    for line in lines(notes):
        warnings.warn(printable(line), PepeWarning, stacklevel=1)
