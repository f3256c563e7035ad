"""Asking one model: the cache, retries, and keeping its key out of what comes back."""

import asyncio
import json
import random
import re
import time
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import httpx

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import digest, parse_json, try_json
from pepe_nb.models import anthropic, openai
from pepe_nb.models.faults import Fault, fault_in
from pepe_nb.models.http import Connections, proxy_for
from pepe_nb.models.model import Model, identity_of, secrets_of
from pepe_nb.models.pace import Pace
from pepe_nb.models.wire import Answer, Json, Malformed, Wire
from pepe_nb.text import clean, hide, known_secrets, map_text

WIRES: dict[str, Wire] = {"openai": openai, "azure": openai, "local": openai, "anthropic": anthropic}
_HEADERS = {"content-type": "application/json", "accept-encoding": "gzip", "user-agent": "pepe-nb"}
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 8.0
_UNSUPPORTED = re.compile(r"unsupported|not support|deprecated|only (?:be set to )?1\b")
_jitter = random.Random()  # our own, so that a user's seeded sequence is not disturbed


class Cache(Protocol):
    def get(self, key: str) -> tuple[Any, float] | None: ...

    def put(self, key: str, response: Any, seconds: float) -> None: ...


def started(model: Model) -> Model:
    """The model, ready for requests. For a local one this downloads and loads it, and blocks."""
    if model.api != "local" or model.recordings:
        return model
    from pepe_nb.models.local.server import serve

    base_url, key = serve(model.model)
    return replace(model, base_url=base_url, api_key=key)


class Client:
    """One model for the length of a run, shared by its workers."""

    def __init__(self, model: Model, cache: Cache | None = None) -> None:
        self.model, self.wire, self.pace = model, WIRES[model.api], Pace()
        self.notes: list[str] = []  # settings that the provider made us change
        self._cache = cache
        url, auth = self.wire.endpoint(model)
        self._url = httpx.URL(url)
        self._headers = httpx.Headers(
            _HEADERS | auth | {k.lower(): v.strip() for k, v in model.headers.items()}
        )
        self._connections = Connections(trust_env=model.api != "local")
        self._secrets = [secret for secret in secrets_of(model) if len(secret) > 4]
        self._refused: dict[str, str | None] = {}  # field -> the name that it goes by instead

    async def ask(
        self, system: str, messages: list[Json], tools: list[Json], *, repeat: int, used_ids: set[str]
    ) -> Answer:
        request = self.wire.request(self.model, system, messages, tools)
        keyed = self._cache or self.model.recordings
        key = digest(identity_of(self.model), request, repeat) + digest(request) if keyed else ""
        if stored := self._stored(key):
            answer = self._parse(stored[0], used_ids)
            answer.stored_seconds = stored[1]
            return answer
        answer, body, seconds = await self._send(request, used_ids)
        # A cut-off answer is stored too: it is what the model said, and it replays as the same error.
        if self._cache and not self._holds_a_key(body):
            self._cache.put(key, body, seconds)
        return answer

    async def close(self) -> None:
        await self._connections.close()

    def _holds_a_key(self, body: Any) -> bool:
        text = json.dumps(body)
        return any(json.dumps(secret)[1:-1] in text for secret in known_secrets(self._secrets))

    def _hide(self, text: str) -> str:
        return hide(text, self._secrets)

    def _stored(self, key: str) -> tuple[Any, float] | None:
        if not self.model.recordings:
            return self._cache.get(key) if self._cache else None
        path = Path(self.model.recordings)
        if found := _recordings(path, path.stat().st_mtime_ns).get(key):
            return found
        raise Fault(
            f"{self.model.name} answers from recordings here, and has none for this request. "
            "To run the real model, use pn.demo_workspace(live=True)"
        )

    async def _send(self, request: Json, used_ids: set[str]) -> tuple[Answer, Any, float]:
        retries = 0
        while True:
            await self.pace.turn()
            sent = {name: value for key, value in request.items() if (name := self._refused.get(key, key))}
            if self.model.api == "local":
                await self._prime(sent)
            began = time.monotonic()
            try:
                body = await self._post(sent)
                answer = self._parse(body, used_ids)
            except Fault as fault:
                if self._learn(fault, sent):
                    continue
                wait = min(_FIRST_WAIT * 2**retries, _LONGEST_WAIT) * _jitter.uniform(0.5, 1)
                if fault.wait is not None:
                    wait = fault.wait + _jitter.uniform(0, 0.1)
                if fault.retry and fault.status == 429:
                    self.pace.slow_down(wait)
                if not fault.retry or retries >= self.model.max_retries:
                    tries = f", after {retries + 1} tries" if retries else ""
                    raise Fault(f"{fault}{tries}", fault.scope) from None
                retries += 1
                await asyncio.sleep(wait)
            else:
                self.pace.speed_up()
                return answer, body, time.monotonic() - began

    async def _prime(self, request: Json) -> None:
        from pepe_nb.models.local.server import primer

        with suppress(Fault):  # the real request will meet the same fault and report it
            await self._post(primer(request))

    async def _post(self, request: Json) -> Any:
        content = clean(json.dumps(request, ensure_ascii=False)).encode()
        try:
            response, data = await self._connections.post(self._url, self._headers, content)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise self._unreachable(self._hide(str(error)) or type(error).__name__) from None
        except (httpx.HTTPError, OSError) as error:
            why = self._hide(str(error)) or type(error).__name__
            raise Fault(
                f"the connection to {self.model.address} broke: {why}", "server", retry=True
            ) from None
        body = try_json(data)
        if not response.is_success or not isinstance(body, dict) or b'"error"' in data:
            # Hide the key before the message is cut short, which could leave half of it.
            text = self._hide(data[:200_000].decode(errors="replace"))
            if fault := fault_in(response.status_code, response.headers, map_text(body, self._hide), text):
                raise fault
        return body

    def _unreachable(self, why: str) -> Fault:
        untrusted = "CERTIFICATE_VERIFY_FAILED" in why
        advice = "check base_url, and that the server is running"
        if untrusted:
            advice = "point SSL_CERT_FILE at its CA"
        elif self.model.api != "local" and proxy_for(self._url):
            advice += f"; requests go through the proxy in {self._url.scheme.upper()}_PROXY or ALL_PROXY"
        return Fault(f"can't connect to {self.model.address}: {why} ({advice})", "model", retry=not untrusted)

    def _parse(self, body: Any, used_ids: set[str]) -> Answer:
        try:
            if not isinstance(body, dict):
                raise Malformed("no JSON object (is base_url the API's address?)")
            answer = self.wire.parse(body, used_ids)
        except (Malformed, AttributeError, LookupError, TypeError) as error:
            what = error if isinstance(error, Malformed) else "an unexpected shape"
            raise Fault(f"the model's response has {what}", "server", retry=True) from None
        if not answer.tokens_in and not answer.tokens_out:  # some gateways fill in zeros for "unknown"
            answer.tokens_in = answer.tokens_out = None
        if (cost := _cost(self.model, answer)) is not None:
            answer.cost = cost
        return answer

    def _learn(self, fault: Fault, sent: Json) -> bool:
        """Adapt to a reasoning model that refuses a common setting. True if the request should go again."""
        if fault.status not in (400, 422):
            return False
        said = fault.details.lower()
        unsupported = _UNSUPPORTED.search(said)
        if "max_tokens" in sent and "max_completion_tokens" in said and unsupported:
            self._refused["max_tokens"] = "max_completion_tokens"
            return True
        if "temperature" in sent and "temperature" in said and unsupported:
            self._refused["temperature"] = None
            self.notes = [f"{self.model.name} does not take a temperature, so it ran without one"]
            return True
        return False


def _cost(model: Model, answer: Answer) -> float | None:
    if answer.tokens_in is None or answer.tokens_out is None:
        return None
    if model.input_price is None or model.output_price is None:
        return None
    cached = min(answer.tokens_cached, answer.tokens_in)
    cached_price = model.input_price if model.cached_input_price is None else model.cached_input_price
    fresh = (answer.tokens_in - cached) * model.input_price
    return (fresh + cached * cached_price + answer.tokens_out * model.output_price) / 1e6


@lru_cache(maxsize=4)
def _recordings(path: Path, changed: int) -> dict[str, tuple[Any, float]]:
    lines = enumerate(path.read_bytes().splitlines(), 1)
    rows = [parse_json(line, str(path), first_line=number) for number, line in lines if line.strip()]
    try:
        return {row["key"]: (row["response"], row["seconds"]) for row in rows}
    except (KeyError, TypeError):
        raise PepeError(f"{path}: each line needs key, response and seconds.") from None
