"""The built-in tools, under Pepe's names."""

from collections.abc import Callable
from functools import cache
from typing import Any

from pepe_nb.agents.tools import files, shell, web
from pepe_nb.agents.tools.tool import Tool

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


@cache
def builtin_tool(name: str) -> Tool:
    return Tool(BUILTIN[name], builtin=True, kind=KINDS[name])
