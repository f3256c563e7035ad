"""One try of an agent at a case, in an environment of its own."""

import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from pepe_nb.agents.player import Answerer, Clients, Player, ToolFinder, environment_for
from pepe_nb.checks.commands import files_between
from pepe_nb.checks.state import NEEDS_ENVIRONMENT, RECORDED, Reference, state_step
from pepe_nb.errors import Fault, PepeError
from pepe_nb.jsonio import same_json
from pepe_nb.promotion.conduct import actions_taken
from pepe_nb.promotion.entry import as_kept
from pepe_nb.recording.returned import is_plumbing
from pepe_nb.suites.case import Case, setting_for
from pepe_nb.text import shorten
from pepe_nb.tools.arguments import new_ids, with_ids
from pepe_nb.tools.copies import Copy
from pepe_nb.tools.environment import ToolRules, TryEnvironment
from pepe_nb.tools.kinds import ACTION
from pepe_nb.tools.needless import hands_over
from pepe_nb.tools.threads import in_thread
from pepe_nb.tools.tool import answer_call
from pepe_nb.traces.step import Step


class Session:
    """Opens the try's environment, and the two in which `{"state": "recorded"}` repeats the case's actions.

    One of those comes before the try and one after, so a clock or a counter that is the same in both
    was the same in the try.

    Attributes:
        state: The evidence for the case's `state` check, once `opened` has ended.
    """

    def __init__(self, player: Player, case: Case | None, repeat: int, rules: ToolRules, clients: Clients):
        self._player, self._case, self._repeat = player, case, repeat
        self._rules, self._clients = rules, clients
        self._environments: list[TryEnvironment] = []
        self.state: Step | None = None

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Answerer]:
        """The answerer is called for each turn, in order."""
        wanted = self._case.expect.get("state") if self._case else None
        if wanted and not (self._rules.environment and self._rules.environment.state):
            raise PepeError(NEEDS_ENVIRONMENT)
        references = [await self._reference()] if wanted == RECORDED else []
        on_a_folder = isinstance(copy := self._rules.environment, Copy) and copy.source.is_dir()
        watches_files = on_a_folder and self._case is not None and "files_changed" in self._case.expect
        async with self._fresh() as environment:
            start = await environment.state() if watches_files else None
            async with self._player.session(self._case, self._repeat, environment, self._clients) as answerer:
                yield answerer
            if wanted is None and start is None:
                return
            end = await environment.state()
        if references and not same_json(end, references[0].end):
            references.append(await self._reference())
        items = _recorded_items(self._case, self._rules) if self._case and references else []
        self.state = await in_thread(state_step, wanted or {}, end, references, items)
        if start is not None:
            self.state.data["files"] = files_between(start, end)

    async def close(self) -> None:
        """Wait until every environment is left, which a try that was cut short may not have done."""
        for environment in self._environments:
            await environment.close()

    def _fresh(self) -> AbstractAsyncContextManager[TryEnvironment]:
        self._environments.append(environment := environment_for(self._case, self._rules))
        return environment.opened(self._case)

    async def _reference(self) -> Reference:
        """What the case's recorded actions make of a fresh environment."""
        assert self._case and self._rules.environment
        if self._case.tool_results is None:
            raise PepeError(
                '{"state": "recorded"} needs the calls that the case recorded, and it kept none. '
                "Promote it with state=True, or give paths and values."
            )
        async with self._fresh() as environment:
            start = await environment.state()
            async with self._player.tools(environment, self._clients) as tool_named:
                actions = await _repeat_actions(environment, tool_named)
            end = await environment.state()
        if actions and same_json(start, end):  # any arguments would pass, and so would an idle agent
            raise Fault(
                f"the recorded {actions[0].name} left no mark on the state, so the state proves nothing. "
                "The tool must work on pn.environment(), which must start as things stood before the case. "
                "If it changes nothing, say so with ws.mark_tools(lookups=[...])",
                "model",  # it may be working on the real thing
            )
        return Reference(start, end, actions)


def _recorded_items(case: Case, rules: ToolRules) -> list[tuple[Step, dict[str, Any]]]:
    """Each recorded action as an `actions` check has it, which says what may be reworded. No file may."""
    taken = actions_taken(as_kept(case), setting_for(case, rules.kinds))
    return [(call, item) for call, item in ((each.call, each.item) for each in taken) if not _on_a_file(call)]


def _on_a_file(call: Step) -> bool:
    return isinstance(call.args, dict) and any(re.search("path|file", key, re.I) for key in call.args)


async def _repeat_actions(environment: TryEnvironment, tool_named: ToolFinder) -> list[Step]:
    rejected, actions = environment.rules.kinds.rejected, []
    ids: dict[str, str] = {}  # an id that an action made then, and the one that it has made now
    for recorded in environment.recordings.calls:
        name, kind = recorded.name or "", environment.kind_of(recorded.name or "", recorded.args)
        if kind.sure or rejected(recorded) or is_plumbing(name, recorded.text):
            continue
        if not (tool := tool_named(name)) and kind.kind != ACTION:
            continue
        if not tool or not isinstance(recorded.args, dict):
            why = (
                "its arguments were not kept" if tool else "the agent has no function for it that we can call"
            )
            raise PepeError(
                f'{{"state": "recorded"}} repeats the recorded call of {name}, and {why}. List a '
                "function's tools in pn.FunctionAgent(function, tools=[...]), or give paths and values."
            )
        args = {
            key: environment.redirected(value) if isinstance(value, str) else value
            for key, value in with_ids(recorded.args, ids).items()
        }
        await answer_call(step := Step("tool", name, args=args), tool, environment)
        if step.status != "ok" or rejected(step):
            raise PepeError(
                f"the recorded {name} failed in a fresh environment ({shorten(step.text or '', 200)}). "
                "The environment must start as things stood when the case was recorded."
            )
        ids |= new_ids(recorded, step)
        actions += [step] if kind.kind == ACTION and not hands_over(name) else []
    return actions
