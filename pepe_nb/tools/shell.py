"""bash and run_script. They start in the throwaway copy, but nothing confines them to it."""

import asyncio
import os
import shutil
import signal
import sys
import tempfile
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pepe_nb import limits
from pepe_nb.errors import PepeError
from pepe_nb.tools.files import folder
from pepe_nb.tools.threads import in_thread

# Only these are passed on, since a key can be in a variable of any name.
_INHERITED = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "SYSTEMROOT", "PATHEXT")
_LANGUAGES = {"python": ".py", "node": ".js", "ruby": ".rb", "bash": ".sh", "elixir": ".exs"}
_LONGEST_SECONDS = 600
_REAPING_SECONDS = 3
_SESSION, _STARTED = 3, 19  # in /proc/PID/stat, after the name
_MARK = "PEPE_NB_CALL"  # in the environment of all that a call starts


async def bash(command: str, timeout_ms: int = int(limits.SHELL_SECONDS * 1000)) -> str:
    """Run a shell command in the workspace."""
    seconds = min(timeout_ms / 1000, _LONGEST_SECONDS) if timeout_ms > 0 else limits.SHELL_SECONDS
    return await _run("bash", ["-c", command], seconds)


async def run_script(
    language: Literal["python", "node", "ruby", "bash", "elixir"] | None = None,
    code: str = "",
    file: str = "",
    args: Sequence[str] = (),
) -> str:
    """Run a program, given as code or as a file in the workspace."""
    if not code and not file:
        raise PepeError("give code or file")
    by_ending = next((name for name, end in _LANGUAGES.items() if file.endswith(end)), "python")
    program: str = language or by_ending
    with tempfile.TemporaryDirectory(prefix="pepe_nb-") as scripts:
        if code:
            script = Path(scripts, "script" + _LANGUAGES[program])
            script.write_bytes(code.encode(errors="replace"))
        else:
            script = await in_thread(folder.get().locate, file, writing=True)
        return await _run(program, [str(script), *args], limits.SHELL_SECONDS)


async def _run(program: str, args: list[str], seconds: float) -> str:
    if not (executable := sys.executable if program == "python" else shutil.which(program)):
        raise PepeError(f"{program} is not installed")
    root = await in_thread(folder.get().root, writing=True)
    mark, began = uuid.uuid4().hex, time.monotonic()
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    transport, output = await asyncio.get_running_loop().subprocess_exec(
        _Output,
        executable,
        *args,
        cwd=root,
        env=inherited | {"HOME": str(root), _MARK: mark},
        stdin=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,  # so that all that it starts can be ended with it
    )
    try:
        try:
            await asyncio.wait(
                [output.exited, output.full], timeout=seconds, return_when=asyncio.FIRST_COMPLETED
            )
            status = transport.get_returncode()
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(transport.get_pid(), signal.SIGKILL) if os.name == "posix" else transport.kill()
            on_linux = sys.platform == "linux"
            strays = _end_strays(transport.get_pid(), mark, time.monotonic() - began) if on_linux else set()
        await asyncio.wait([output.closed], timeout=1)
        await _gone(strays)
    finally:
        transport.close()
    text = output.data.decode(errors="replace")
    if output.full.done():
        raise PepeError(f"stopped after {limits.TOOL_OUTPUT_CHARS:,} bytes of output\n{text[:10_000]}")
    if status is None:
        raise PepeError(f"timed out after {seconds:g} s\n{text}")
    return f"exit_status={status}\n{text}"


def _end_strays(session: int, mark: str, seconds: float) -> set[Path]:
    """End the children that left a call's process group, as `timeout` and `setsid` do."""
    since = (time.clock_gettime(time.CLOCK_BOOTTIME) - seconds - 1) * os.sysconf("SC_CLK_TCK")
    ended: set[Path] = set()
    while True:  # one of them may have started another meanwhile
        before = len(ended)
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError, IndexError):
                stat = (process / "stat").read_bytes().rpartition(b")")[2].split()
                if int(stat[_STARTED]) >= since and (
                    int(stat[_SESSION]) == session or mark.encode() in (process / "environ").read_bytes()
                ):
                    os.kill(int(process.name), signal.SIGKILL)
                    ended.add(process)
        if len(ended) == before:
            return ended


async def _gone(processes: set[Path]) -> None:
    """A killed process takes a moment to go. The wait is bounded, since some containers never reap one."""
    until = time.monotonic() + _REAPING_SECONDS
    while any(map(Path.exists, processes)) and time.monotonic() < until:
        await asyncio.sleep(0.02)


class _Output(asyncio.SubprocessProtocol):
    """Tells a process's exit from the closing of its output, which a background child can hold open."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.exited, self.full, self.closed = (asyncio.Future[None]() for _ in range(3))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if not self.full.done():
            self.data += data
            if len(self.data) > limits.TOOL_OUTPUT_CHARS:
                self.full.set_result(None)

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set_result(None)
