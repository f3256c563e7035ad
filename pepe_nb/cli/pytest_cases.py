"""The tests that `--pepe-suite` adds. Collecting checks everything; only running makes requests."""

import time
import warnings
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

import pytest

from pepe_nb.cli.arguments import choose_agent, split_commas
from pepe_nb.errors import PepeError, PepeWarning
from pepe_nb.home import Home
from pepe_nb.runs.launch import run_blocking
from pepe_nb.runs.options import Options
from pepe_nb.runs.plan import Plan, plan_run
from pepe_nb.runs.result import Result
from pepe_nb.runs.runner import Runner
from pepe_nb.text import printable, shorten
from pepe_nb.traces.trace import new_id

_ROOT = "evals"


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session):
        # Last, so that conftest files have registered their checks by then.
        report.result.append(Suites.from_parent(collector, name=_ROOT, nodeid=_ROOT))
    return report


class Suites(pytest.Collector):
    def collect(self) -> Iterator["CaseTest"]:
        given = self.config.option
        try:
            home = Home(given.pepe_home, allow_exec=given.pepe_allow_exec)
            options = Options(
                suite=split_commas(given.pepe_suite),
                models=split_commas(given.pepe_models),
                agent=choose_agent(given.pepe_agent, given.pepe_server, None),
                repeats=given.pepe_repeats,
                timeout=given.pepe_timeout,
                allow_tools=split_commas(given.pepe_allow_tools) or (),
                tool_results=given.pepe_tool_results,
                judge_model=given.pepe_judge_model,
                cache=given.pepe_cache,
            )
            plan = plan_run(home, options)
        except PepeError as error:
            raise self.CollectError(printable(str(error))) from None
        _warn(plan.notes)
        taken = Counter[str]()
        for _, tries in groupby(plan.attempts, lambda attempt: attempt.result.key[:3]):
            attempts = list(tries)
            first = attempts[0].result
            name = printable(f"{first.suite}::{shorten(first.case, 120)}")
            label = printable(f"[{first.model}]") if options.models else ""
            taken[name + label] += 1
            if taken[name + label] > 1:
                name += f" ({first.case_id})"
            own = replace(
                options, suite=first.suite, cases=first.case_id, models=options.models and first.model
            )
            part = replace(plan, options=own, attempts=attempts)
            name += label
            # Given as text, the id is parsed just as --lf parses it later, whatever the name holds.
            yield CaseTest.from_parent(self, name=name, nodeid=f"{_ROOT}::{name}", home=home, plan=part)


class CaseTest(pytest.Item):
    """One case on one model, with its repeats. Each time it runs, it is stored as a run of its own."""

    def __init__(self, *, home: Home, plan: Plan, **node: Any) -> None:
        super().__init__(**node)
        self._home, self._plan = home, plan
        self.add_marker("pepe")

    def runtest(self) -> None:
        run_id, at = new_id()[:12], time.time()
        attempts = [
            replace(attempt, result=replace(attempt.result, run_id=run_id, at=at))
            for attempt in self._plan.attempts
        ]
        runner = Runner(self._home, replace(self._plan, attempts=attempts))
        try:
            run_blocking(runner)
        except BaseException:  # such as pytest-timeout's, after which requests must not go on
            runner.stop()
            raise
        if runner.interrupted:
            raise KeyboardInterrupt
        _warn(runner.notes())
        if failed := [result for result in runner.plan.results if not result.passed]:
            share = f" ({len(failed)} of {len(attempts)} tries)" if len(attempts) > 1 else ""
            reasons = dict.fromkeys(reason for result in failed for reason in result.failures)
            pytest.fail(printable(f"{'; '.join(reasons)}{share}\n\n{_turn(failed[0])}"), pytrace=False)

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


def _warn(notes: list[str]) -> None:
    for note in notes:
        warnings.warn(printable(note), PepeWarning, stacklevel=1)
