"""The tools on offer in one try at a case, and who answers each call."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from time import monotonic
from typing import Any

from pepe_nb.agents.player import Scene
from pepe_nb.agents.tools.builtin import NEED_PERMISSION
from pepe_nb.agents.tools.files import Denied, Sandbox
from pepe_nb.agents.tools.mcp import Running
from pepe_nb.agents.tools.recorded import StandIn
from pepe_nb.agents.tools.tool import InvalidArguments, Tool
from pepe_nb.models.faults import Fault
from pepe_nb.recording.threads import call_any
from pepe_nb.recording.turn import describe, set_result
from pepe_nb.traces.step import Step, reports_error


class Toolbox:
    """A tool is a function, a server's, or only a schema, which the recordings answer in every mode.

    Args:
        schemas: Of every tool but the servers'.
        allowed: The shell and script tools that may run.
        notes: What to tell the user when one of these tools is called.
        partial: The schemas were inferred from calls, so the recorded agent may have had any other tool.
    """

    def __init__(
        self,
        scene: Scene,
        schemas: Mapping[str, dict[str, Any]],
        tools: Mapping[str, Tool],
        sandbox: Sandbox,
        allowed: Collection[str],
        notes: Mapping[str, str],
        partial: bool = False,
    ) -> None:
        self.schemas = dict(schemas)
        self.kinds = {name: tool.kind for name, tool in tools.items() if tool.kind}
        self._tools, self._sandbox, self._allowed, self._notes = tools, sandbox, allowed, notes
        self._servers: dict[str, Running] = {}
        self._partial = partial
        functions = {name: tool.function for name, tool in tools.items()}
        self._stand_in = StandIn(scene, functions, self.kinds, self.schemas)

    def add(self, server: Running) -> None:
        if twice := server.schemas.keys() & self.schemas.keys():
            raise Fault(f"two tools are named {min(twice)}; give pn.Mcp a prefix= or tools=", "model")
        self.schemas |= server.schemas
        self.kinds |= server.kinds
        self._servers |= dict.fromkeys(server.schemas, server)

    async def answer(self, step: Step) -> None:
        """Fill in a call's result. What goes wrong is shown to the model, unless a server has failed."""
        name = step.name or ""
        if name not in self.schemas and not self._partial:
            step.status = "unknown"
            step.text = f"Error: unknown tool {name}. The tools are: {', '.join(self.schemas) or 'none'}."
            return
        step.at, began = datetime.now(UTC), monotonic()
        step.status = "invalid"  # until the arguments have passed, even if a validator of the user's breaks
        try:
            await self._run(name, step)
        except InvalidArguments as error:
            step.status, step.text = "invalid", f"Error: invalid arguments for {name}: {error}"
        except Denied as error:
            step.status, step.text = "denied", f"Error: {error}."
            step.reason = step.reason or f"denied: {error}"
        except (Exception, SystemExit) as error:
            step.text, step.reason = f"Error: {describe(error)}", "raised" if step.ran else None
            if name in self._servers:
                raise
        finally:
            step.seconds = monotonic() - began
        if name in self._notes:
            step.notes += (self._notes[name],)

    async def _run(self, name: str, step: Step) -> None:
        if not isinstance(step.args, dict):
            raise InvalidArguments("they are not a JSON object")
        tool, server = self._tools.get(name), self._servers.get(name)
        keywords = tool.keywords(step.args) if tool else {}
        step.status = "error"  # until it returns
        if not ((tool or server) and self._stand_in.runs_live(name)):
            self._stand_in.answer(step)
            return
        if server:
            await server.call(step)
        elif tool:
            if tool.builtin and name in NEED_PERMISSION and name not in self._allowed:
                step.reason = f'denied; allow it with allow_tools=["{name}"] or --allow-tools {name}'
                step.notes = (f"{name} was {step.reason}",)
                raise Denied(f"{name} is not allowed to run here")
            set_result(step, await call_any(tool.function, *[self._sandbox][: tool.builtin], **keywords))
            step.status = "ok"
        # A built-in tool raises when it fails, and a file that it reads may start with any word.
        if not (tool and tool.builtin) and reports_error(step.text):
            step.status = "error"
