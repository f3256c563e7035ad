"""Telling a provider's passing faults from lasting ones, and slowing down for its rate limit."""

import asyncio
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

from pepe_nb import limits
from pepe_nb.errors import Fault
from pepe_nb.text import shorten
from pepe_nb.traces.step import as_text

_FIRST_GAP, _WIDEST_GAP = 0.02, 2.0  # seconds between requests
_NO_QUOTA = re.compile(
    r"insufficient_quota|credit[_ ]balance|spend_limit|billing_(?:hard_limit|not_active|error)|PerDay"
)
_DAILY = re.compile(r"per[-_ ]day|daily", re.IGNORECASE)
_RETRY_DELAY = re.compile(r'"retryDelay": "(\d{1,9}(?:\.\d+)?)s"')  # Gemini's, in the body
_BAD_KEY = re.compile(r"API_KEY_INVALID|invalid_api_key")
_ABOUT_THE_PROMPT = re.compile(
    r"content[-_ ]?(?:filter|management)|policy|moderat|flagged|invalid_prompt"
    r"|context[-_ ](?:length|window|size|limit)|too long|token count|tool_use_failed",
    re.IGNORECASE,
)
_REQUEST_ID = re.compile(
    r" ?\(?(?:request|trace|correlation|activity)[-_ ]?id\W{1,4}[\w-]*\d[\w-]*\)?"
    r"|\breq_(?=[a-z]*\d)\w{6,}|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
    re.IGNORECASE,
)
# The HTTP status that a named error stands for, when it arrives inside a 200.
_NAMED = (
    ("rate_limit|resource_exhausted", 429),
    ("authentication", 401),
    ("invalid|context_length|content_filter|policy", 400),
)


class RequestFault(Fault):
    """A request that got no answer, with what the client needs to decide on another try."""

    def __init__(self, message: str, scope: str = "case", *, retry: bool = False) -> None:
        super().__init__(message, scope)
        self.retry = retry
        self.status: int | None = None
        self.wait: float | None = None  # how long the provider asked us to wait
        self.details = ""


class Pace:
    """Slows every worker on a model when one of them is rate limited."""

    def __init__(self) -> None:
        self._paused_until = 0.0
        self._next_start = 0.0
        self._gap = 0.0  # between requests, so that waiting workers don't all return at once

    def slow_down(self, seconds: float) -> None:
        now = time.monotonic()
        if now >= self._paused_until:  # refusals of requests already in flight are the same news
            self._gap = min(max(self._gap * 2, _FIRST_GAP), _WIDEST_GAP)
        self._paused_until = max(self._paused_until, now + seconds)

    def speed_up(self) -> None:
        self._gap = self._gap * 0.9 if self._gap > 0.001 else 0.0

    async def unpaused(self) -> None:
        while (left := self._paused_until - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def turn(self) -> None:
        while (left := max(self._paused_until, self._next_start) - time.monotonic()) > 0:
            await asyncio.sleep(left)
        self._next_start = time.monotonic() + self._gap


def fault_in(status: int, headers: Mapping[str, str], body: Any, text: str) -> RequestFault | None:
    """The fault that a response reports, whatever its status."""
    error = error_in(body)
    if not error and 200 <= status < 300:
        return None
    details = as_text(error or body or text)[:20_000]
    if 200 <= status < 300:
        status = _status_in(error, details)
    said = shorten(_message(error or body) or text, 400) or "no message"
    wait = _retry_after(headers, details)
    retry = status in (408, 409, 429) or status >= 500 or (status == 402 and wait is not None)
    scope, advice = "server" if retry else "case", ""
    lasting = wait is None and (status == 402 or (status == 429 and _DAILY.search(details)))
    if lasting or _NO_QUOTA.search(details):
        retry, scope, advice = False, "model", "the quota or credit is used up"
    elif status == 429 and "request too large" in details.lower():  # it alone is over a minute's tokens
        retry, scope = False, "case"
    elif status == 401 or _BAD_KEY.search(details):
        scope, advice = "model", "check the API key"
    elif status == 403 and not re.search("moderat|flagged", details):
        scope, advice = "model", "check what the API key may use"
    elif status == 407:
        scope, advice = "model", "check the proxy's user and password"
    elif status in (404, 405) or 300 <= status < 400:
        scope, advice = "model", "check the model's id and base_url"
    elif status in (400, 422) and not _ABOUT_THE_PROMPT.search(details):
        scope, said = "request", _REQUEST_ID.sub("", said)
    retry = {"true": True, "false": False}.get(headers.get("x-should-retry", "").lower(), retry)
    if retry and wait is not None and wait > limits.RETRY_WAIT_SECONDS:
        retry, scope, advice = False, "model", f"it asks for a wait of {wait:,.0f} s; resume the run later"
    fault = RequestFault(f"HTTP {status}: {said}" + (f" ({advice})" if advice else ""), scope, retry=retry)
    fault.status, fault.wait, fault.details = status, wait, details
    return fault


def error_in(body: Any) -> Any:
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return None
    if body.get("object") == "error":
        return body
    choices = body.get("choices")
    return body.get("error") or (error_in(choices) if isinstance(choices, list) else None)


def _message(error: Any) -> str:
    if not isinstance(error, dict):
        return as_text(error) if error else ""
    said = as_text(error.get("message") or error.get("detail") or error)
    # OpenRouter's own message is only "Provider returned error".
    raw = error["metadata"].get("raw") if isinstance(error.get("metadata"), dict) else None
    return f"{said}: {as_text(raw)}" if raw else said


def _status_in(error: Any, details: str) -> int:
    for key in ("code", "status") if isinstance(error, dict) else ():
        if re.fullmatch("[45][0-9][0-9]", str(error.get(key))):
            return int(error[key])
    return next((status for words, status in _NAMED if re.search(words, details, re.IGNORECASE)), 502)


def _retry_after(headers: Mapping[str, str], details: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(seconds, 0)
    with suppress(KeyError, ValueError, OverflowError):
        date = parsedate_to_datetime(headers["retry-after"])
        return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time(), 0)
    return float(found[1]) if (found := _RETRY_DELAY.search(details)) else None
