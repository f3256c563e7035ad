"""The built-in tools, under Pepe's names."""

from collections.abc import Callable
from functools import cache
from typing import Any

from pepe_nb.notes import Note
from pepe_nb.tools import files, shell, web
from pepe_nb.tools.results import set_result
from pepe_nb.tools.threads import call_any
from pepe_nb.tools.tool import Denied, Tool
from pepe_nb.traces.step import Step

BUILTIN: dict[str, Callable[..., Any]] = {
    "read_file": files.read_file,
    "write_file": files.write_file,
    "list_dir": files.list_dir,
    "fetch_url": web.fetch_url,
    "web_search": web.web_search,
    "bash": shell.bash,
    "run_script": shell.run_script,
}
NEED_PERMISSION = ("bash", "run_script")
KINDS = dict.fromkeys(BUILTIN, "lookup") | dict.fromkeys(("write_file", *NEED_PERMISSION), "action")


class _BuiltinTool(Tool):
    harmless = True
    _extra = "ignore"  # as in Pepe

    def __init__(self, name: str, allowed: bool) -> None:
        super().__init__(BUILTIN[name])
        self.kind, self._allowed = KINDS[name], allowed or name not in NEED_PERMISSION

    def keywords(self, args: dict[str, Any]) -> dict[str, Any]:
        # Models often send null for an optional argument.
        return super().keywords({key: value for key, value in args.items() if value is not None})

    async def run(self, step: Step, keywords: dict[str, Any]) -> None:
        if not self._allowed:
            step.notes = (str(Note("tool_denied", self.name)),)
            step.reason = f'denied; allow it with allow_tools=["{self.name}"] or --allow-tools {self.name}'
            raise Denied(f"{self.name} is not allowed to run here")
        set_result(step, await call_any(self.function, **keywords))
        step.status = "ok"  # it raises when it fails, and a file that it reads may start with any word


@cache
def builtin_tool(name: str, allowed: bool = False) -> Tool:
    return _BuiltinTool(name, allowed)
