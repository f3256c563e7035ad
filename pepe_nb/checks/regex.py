"""Pepe's regex dialect (PCRE2), with a bound on how long a match can take."""

import json
import re
import subprocess
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pcre2

from pepe_nb import limits
from pepe_nb.errors import PepeError
from pepe_nb.text import clean

# The most work that a match may do in this process: backtracking steps, and characters scanned.
_QUICK_STEPS = 400_000
_QUICK_SCANS = 200_000_000
_HEAP_KIB = 512 * 1024
_ESCAPE = re.compile(r"\\(?:Q.*?(?:\\E|\Z)|x\{(\s*[0-9A-Fa-f]+\s*)\}|x([0-9A-Fa-f]{1,2})|c?.)", re.DOTALL)
# The alarm ends the child even if its parent is killed first.
_CHILD = """
import json, signal, sys
pattern, text, seconds, sys.path = json.load(sys.stdin)
import pcre2
if hasattr(signal, "alarm"):
    signal.alarm(seconds)
try:
    print(pcre2.compile(pattern, jit=False).search(text) is not None)
except pcre2.LibraryError:
    print(None)
"""


def problem(pattern: str) -> str | None:
    """Why the pattern is invalid, or None."""
    try:
        _compile(_translate(pattern))
    except (pcre2.LibraryError, ValueError) as error:
        return f"invalid regex /{pattern}/ ({error})"
    return None


def search(pattern: str, text: str) -> bool:
    """Whether the pattern is found. As in Pepe, giving up on a runaway pattern counts as no match."""
    return bool(attempt(pattern, text))


def attempt(pattern: str, text: str) -> bool | None:
    """Whether the pattern is found, or None if finding out takes too long."""
    if (found := quickly(pattern, text)) is not None:
        return found
    pattern, text = _translate(pattern), clean(text)
    paths = [str(path) for path in sys.path]
    job = json.dumps([f"(*LIMIT_HEAP={_HEAP_KIB}){pattern}", text, int(limits.REGEX_SECONDS) + 2, paths])
    try:
        child = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _CHILD],
            input=job.encode(),
            capture_output=True,
            timeout=limits.REGEX_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return None
    if child.returncode:
        raise PepeError(f"the regex could not be run: {child.stderr.decode(errors='replace')[-200:]}")
    return {b"True": True, b"False": False}.get(child.stdout.strip())


@lru_cache(maxsize=16)  # a reply is searched to see whether that is slow, and then for the verdict
def quickly(pattern: str, text: str) -> bool | None:
    """Whether the pattern is found, or None if only `attempt` can tell, in a process that it can stop."""
    # The binding holds the GIL and has no timeout, PCRE2's own limit starts again at each position, and one
    # step can scan the whole text. So only a small match runs here.
    pattern, size = _translate(pattern), 1 << len(text).bit_length()
    steps = min(_QUICK_STEPS // size, _QUICK_SCANS // size**2)
    if steps > 1 and not pattern.startswith("(*"):
        with suppress(pcre2.LibraryError):
            return _compile(f"(*LIMIT_MATCH={steps}){pattern}").search(clean(text)) is not None
    return None


def graphemes(text: str, count: int) -> str:
    """The first `count` characters as a reader sees them."""
    return str(_compile(rf"\X{{0,{count}}}").match(text)[0])


@lru_cache(maxsize=1024)
def _compile(pattern: str) -> Any:
    return pcre2.compile(pattern, jit=False)  # the JIT runs out of stack on replies of a few kB


@lru_cache(maxsize=1024)
def _translate(pattern: str) -> str:
    """Undo the JavaScript-style escapes that the binding forces on PCRE2."""

    def escape(found: re.Match[str]) -> str:
        if code := found[1] or found[2]:
            return f"\\N{{U+{code.strip()}}}"
        if found[0] in ("\\u", "\\U", "\\x"):
            raise ValueError(f"{found[0]} is not a PCRE2 escape here; write \\x{{e9}}")
        return found[0]

    return _ESCAPE.sub(escape, clean(pattern))
