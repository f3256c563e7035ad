"""Harbor's Agent Trajectory Interchange Format."""

from typing import Any

from pepe_nb.importers.base import Format
from pepe_nb.importers.log import Log, Total, own_fields, steps_inside
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.parts import add_gap, describe
from pepe_nb.traces.shapes.read import read_all, set_usage
from pepe_nb.traces.shapes.tools import read_schemas
from pepe_nb.traces.step import Step
from pepe_nb.traces.usage import read_usage
from pepe_nb.traces.values import Record, fields, label, listed, moment, number
from pepe_nb.traces.verdicts import read_verdict

_ROLES = {"system": "system", "user": "user", "agent": "assistant"}
_ENDINGS = {"finish", "submit", "mark_task_complete", "task_complete", "attempt_completion"}
_DELEGATES = ("Task", "Agent")
_INTERRUPTS = ("[Request interrupted by user", "<turn_aborted>")  # as Claude Code and Codex put it
_PLACED = ("steps", "agent", "session_id", "final_metrics", "subagent_trajectories", "extra")


class Atif(Format):
    names = ("atif",)

    def recognises(self, record: Record) -> bool:
        return "steps" in record and str(record.get("schema_version")).startswith("ATIF")

    def read(self, record: Record) -> list[Log]:
        if self._is_summary():
            return []
        agent, totals = fields(record.get("agent")), fields(record.get("final_metrics"))
        inside: dict[str, list[Step]] = {}
        messages = _messages(record, inside)
        meta = own_fields(record, _PLACED) | fields(record.get("extra"))
        usage = read_usage({key.removeprefix("total_"): value for key, value in totals.items()})
        log = Log(
            "atif",
            messages,
            ["atif", record.get("session_id"), record.get("trajectory_id")],
            listed(record["steps"]),
            name=label(record, "session_id"),
            agent=label(agent, "name"),
            totals={len(messages): Total(number(totals.get("total_cost_usd")), usage)},
            tool_schemas=read_schemas(agent),
            inside=inside,
            meta=meta | ({"agent_version": agent["version"]} if agent.get("version") else {}),
            verdict=read_verdict(meta, whole=True),
        )
        for index, message in enumerate(messages):
            if message.starts_turn and (message.text or "").startswith(_INTERRUPTS):
                message.role = "system"
                log.errors = (log.errors or {}) | {index: "the user interrupted the turn"}
        return [log]

    def _is_summary(self) -> bool:
        """Harbor keeps a run's summarising requests in files beside it. The run's totals count them."""
        path = self.job.path
        run, found, _ = path.name.partition(".summarization-") if path else ("", "", "")
        return bool(path and found and self.job.in_folder and path.with_name(f"{run}.json").exists())


def _messages(trajectory: Record, inside: dict[str, list[Step]]) -> list[Message]:
    model = label(fields(trajectory.get("agent")), "model_name")
    inner = {
        label(one, "trajectory_id"): one
        for one in map(fields, listed(trajectory.get("subagent_trajectories")))
    }
    messages: list[Message] = []
    aside: dict[str | None, list[Record]] = {}  # Claude Code's sub-agents have their steps among the others
    summarised = False
    for position, step in enumerate(listed(trajectory.get("steps"))):
        if (extra := fields(fields(step).get("extra"))).get("is_sidechain"):
            aside.setdefault(label(extra, "agent_id"), []).append(step | {"extra": None})
            continue
        if (role := _ROLES.get(label(fields(step), "source") or "")) is None:
            messages.append(Message("system"))
            add_gap(messages[-1], describe(step, "step"))
            continue
        calls = list(map(_call, listed(step.get("tool_calls"))))
        (said,) = read_all([{"role": role, "content": step.get("message") or None, "tool_calls": calls}])
        said.at, said.model = moment(step.get("timestamp")), label(step, "model_name") or model
        if role != "user" and not step.get("is_copied_context"):
            set_usage(said, step.get("metrics"))
            said.cost = number(fields(step.get("metrics")).get("cost_usd"))
        said.position = position
        messages.append(said)
        results = list(map(fields, listed(fields(step.get("observation")).get("results"))))
        # After a summary, the harness hands the work back in the user's name.
        said.commentary = role == "user" and summarised
        summarised = role == "system" and any(result.get("subagent_trajectory_ref") for result in results)
        for result in results:
            key = label(result, "source_call_id")
            if key or (role == "assistant" and (said.calls or result.get("content"))):
                flags = {"is_error": fields(result.get("extra")).get("tool_result_is_error")}
                answer = {"role": "tool", "tool_call_id": key, "content": result.get("content")}
                # One screen of a terminal may answer several commands.
                times = len(said.calls) if key is None and len(step["observation"]["results"]) == 1 else 1
                messages += read_all([answer | flags] * max(times, 1))
            for named in listed(result.get("subagent_trajectory_ref")) if role == "assistant" else ():
                _add_sub_agent(said, key, inner.get(label(fields(named), "trajectory_id") or ""), inside)
        if any(call.name in _ENDINGS for call in said.calls):
            stated = label(fields(said.calls[-1].args), "message", "result", "answer")
            if reply := said.text or stated:  # the call only says that the words beside it are the last
                messages.append(Message("assistant", reply, model=said.model, at=said.at))
                said.text = None
    askers = [(said, call) for said in messages for call in said.calls if call.name in _DELEGATES]
    for steps in aside.values():
        fit = [one for one in askers if fields(one[1].args).get("prompt") == steps[0].get("message")]
        works = any(step.get("tool_calls") for step in steps)
        if len(fit := fit or (askers if works else [])) == 1 and (len(askers) == 1 or None not in aside):
            _add_sub_agent(fit[0][0], fit[0][1].id, trajectory | {"steps": steps}, inside)
        elif works:
            for said in [said for said, _ in askers] or messages[-1:]:
                add_gap(said, "sub-agent whose steps don't name the call that they belong to")
    if messages and trajectory.get("continued_trajectory_ref"):
        add_gap(messages[-1], "trajectory that goes on in another file")
    return messages


def _call(call: Any) -> Any:
    return call | {"name": call["function_name"]} if "function_name" in fields(call) else call


def _add_sub_agent(
    said: Message, key: str | None, found: Record | None, inside: dict[str, list[Step]]
) -> None:
    key = key or next((call.id for call in said.calls), None)
    if found is None or key is None:
        add_gap(said, "sub-agent whose trajectory is in another file")
        return
    deeper: dict[str, list[Step]] = {}
    messages = _messages(found, deeper)
    inside.setdefault(key, []).extend(steps_inside(said, key, messages, deeper))
