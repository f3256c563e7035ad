"""The tests that `--pepe-suite` adds. Collecting checks everything; only running makes requests."""

import warnings
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

import pytest

from pepe_nb.cli.arguments import choose_agent, choose_variants, split_commas
from pepe_nb.cli.output import workspace
from pepe_nb.errors import PepeError, PepeWarning
from pepe_nb.home import Home
from pepe_nb.runs.launch import run_blocking
from pepe_nb.runs.options import Options
from pepe_nb.runs.plan import Plan, plan_run, run_columns
from pepe_nb.runs.result import Result
from pepe_nb.runs.runner import Runner
from pepe_nb.text import printable, shorten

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
            home = workspace(given.pepe_home, allow_exec=given.pepe_allow_exec)._home
            options = Options(
                suite=split_commas(given.pepe_suite),
                models=split_commas(given.pepe_models),
                agent=choose_agent(given.pepe_agent, given.pepe_server, None),
                agents=choose_variants(given.pepe_agents),
                user=given.pepe_user,
                repeats=given.pepe_repeats,
                confirm=given.pepe_confirm,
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
            yield CaseTest.from_parent(self, name=name, nodeid=f"{_ROOT}::{name}", home=home, plan=part)


class CaseTest(pytest.Item):
    """One case on one model, with its repeats. Each time it runs, it is stored as a run of its own."""

    def __init__(self, *, home: Home, plan: Plan, **node: Any) -> None:
        super().__init__(**node)
        self._home, self._plan = home, plan
        self.add_marker("pepe")
        if (first := plan.results[0]).status == "skipped":
            self.add_marker(pytest.mark.skip(reason=printable(first.failures[0])))

    def runtest(self) -> None:
        run = run_columns(self._plan.options)
        attempts = [
            replace(attempt, result=replace(attempt.result, **run)) for attempt in self._plan.attempts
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
        if all(result.known_failure and result.passed for result in runner.plan.results):
            _warn([f"{self.name} is marked known_failure and now passes, so remove the mark to guard it."])
        if any(result.flaky for result in runner.plan.results):
            _warn([f"{self.name} failed and then passed when tried again, so it is flaky."])
        if failed := [result for result in runner.plan.results if not (result.passed or result.flaky)]:
            share = f" ({len(failed)} of {len(attempts)} tries)" if len(attempts) > 1 else ""
            reasons = dict.fromkeys(reason for result in failed for reason in result.failures)
            if all(result.known_failure and result.status == "failed" for result in failed):
                pytest.xfail(printable(f"known failure: {'; '.join(reasons)}"))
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
