"""Asking one model: the cache, retries, and keeping its key out of what comes back."""

import asyncio
import json
import random
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Protocol

from pepe_nb.errors import Fault, PepeError
from pepe_nb.jsonio import digest, parse_json, try_json
from pepe_nb.models import anthropic, ollama, openai, responses
from pepe_nb.models.caching import with_cache_marks
from pepe_nb.models.faults import Pace, RequestFault, error_in, fault_in
from pepe_nb.models.http import Connections, Unreachable, without_login
from pepe_nb.models.model import Model, identity_of, list_prices, own_rates, secrets_of
from pepe_nb.models.outgoing import Outgoing, as_logged
from pepe_nb.models.rules import Rule, rules_named_in, rules_of
from pepe_nb.models.wire import Answer, Json, Malformed, Wire, count_usage
from pepe_nb.text import clean, hide, holds_key, known_secrets, map_text
from pepe_nb.traces.finish import broke_off, finish_problem
from pepe_nb.traces.message import Message

WIRES: dict[str, Wire] = {
    "openai": openai,
    "azure": openai,
    "local": openai,
    "responses": responses,
    "anthropic": anthropic,
}
_HEADERS = {"content-type": "application/json", "accept-encoding": "gzip", "user-agent": "pepe-nb"}
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 8.0
_UNSUPPORTED = re.compile(r"unsupported|not support|unknown parameter|deprecated|only (?:be set to )?1\b")
_NEEDS_RESPONSES = re.compile(
    r"tools\b.*\bnot supported\b.*/chat/completions|\b(?:use|only.*) /?v1/responses"
)
_CEILING = re.compile(r"max_tokens: \d+ > (\d+)")
_KEYED_MAX_TOKENS = 4096  # Anthropic's default limit as cache keys hold it, whatever is really sent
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


class _Route:
    """One API of a model: where requests go, and in what form."""

    def __init__(self, model: Model, wire: Wire) -> None:
        url, auth = wire.endpoint(model)
        self.wire = wire
        self.url, login = without_login(url)
        given = {name.lower(): value.strip() for name, value in model.headers.items()}
        self.headers = _HEADERS | auth | given | login


class Client:
    """One model for the length of a run, shared by its workers."""

    def __init__(self, model: Model, cache: Cache | None = None) -> None:
        self.model, self.pace = model, Pace()
        self._cache = cache
        self._route = _Route(model, WIRES[model.api])
        self._connections = Connections(model.base_url or "", trust_env=model.api != "local")
        self._secrets = [secret for secret in secrets_of(model) if len(secret) > 4]
        self._identity = identity_of(model)
        self._rules = rules_of(model)
        self._notes: dict[str, str] = {}  # what the provider made us change
        self._refused: dict[str, str | None] = {}  # field -> the name that it goes by instead
        limited = model.max_tokens or "max_tokens" in model.options
        self._our_limit = anthropic.MAX_TOKENS if model.api == "anthropic" and not limited else None

    async def ask(
        self,
        system: str,
        messages: Sequence[Message],
        tools: Sequence[Json] = (),
        *,
        repeat: int = 1,
        keep: Callable[[Answer], bool] | None = None,
    ) -> Answer:
        """The model's next message.

        Args:
            repeat: Each repeat of a request has its own place in the cache.
            keep: An answer that it rejects is returned, but is neither put in the cache nor taken from it.
        """
        outgoing, at = Outgoing(messages, tools), datetime.now(UTC)

        def key(wire: Wire) -> str:
            """By what the request means, whatever is done to it to suit the provider."""
            meant = Outgoing(as_logged(messages), tools)
            return self._key(wire.request(self.model, system, meant.messages, meant.tools), repeat)

        if stored := self._stored(key, outgoing, keep):
            answer, seconds = stored
        else:
            answer, wire, body, seconds = await self._send(system, outgoing)
            if ollama.is_ollama(self.model, body):
                ollama.refuse_cut(answer.message.usage.tokens_in, system, messages, tools)
            # A cut-off answer is stored too: it is what the model said, and it replays as the same error.
            if self._cache is not None and (keep is None or keep(answer)) and not self._holds_a_key(body):
                self._cache.put(key(wire), body, seconds)
        usage = answer.usage = answer.message.usage.step(self.model.name, answer.message.cost)
        usage.at, usage.seconds, usage.notes = at, seconds, tuple(self._notes.values())
        usage.cached = stored is not None
        return answer

    async def close(self) -> None:
        await self._connections.close()

    def _holds_a_key(self, body: Any) -> bool:
        return holds_key(json.dumps(body), known_secrets(self._secrets))

    def _hide(self, text: str) -> str:
        return hide(text, self._secrets)

    def _may_move(self, route: _Route) -> bool:
        return route.wire is openai and self.model.api != "local"

    def _move(self) -> None:
        self._route = _Route(self.model, responses)
        self._notes["api"] = (
            f"{self.model.name} can't do this on chat completions, so it ran on the Responses API "
            '(api="responses")'
        )

    def _key(self, request: Json, repeat: int) -> str:
        if self._our_limit:
            request = request | {"max_tokens": _KEYED_MAX_TOKENS}
        return digest(self._identity, request, repeat) + digest(request)

    def _had_another_limit(self, stored: Answer) -> bool:
        """Anthropic's default limit shares its keys with a smaller one, which may have changed the answer."""
        if self.model.api != "anthropic":
            return False
        length, cut = stored.message.usage.tokens_out or 0, stored.message.finish == "max_tokens"
        if self._our_limit:
            return cut and length == _KEYED_MAX_TOKENS < self._our_limit
        return self.model.max_tokens == _KEYED_MAX_TOKENS < length

    def _stored(
        self, key: Callable[[Wire], str], outgoing: Outgoing, keep: Callable[[Answer], bool] | None
    ) -> tuple[Answer, float] | None:
        """With how long it first took."""
        get: Callable[[str], tuple[Any, float] | None]
        if path := self.model.recordings and Path(self.model.recordings):
            get = _recordings(path, path.stat().st_mtime_ns).get
        elif self._cache is not None:
            get = self._cache.get
        else:
            return None
        # An earlier run may have moved, and finding that out again would take a request.
        for wire in (self._route.wire, responses) if self._may_move(self._route) else (self._route.wire,):
            if not (found := get(key(wire))):
                continue
            if wire is not self._route.wire:
                self._move()
            answer = self._parse(wire, found[0], outgoing)
            if path or not (self._had_another_limit(answer) or (keep and not keep(answer))):
                return answer, found[1]
        if path:
            raise Fault(
                f"{self.model.name} answers from recordings here, and has none for this request. "
                "To run the real model, use pn.demo_workspace(live=True)"
            )
        return None

    def _request(self, wire: Wire, system: str, outgoing: Outgoing, rules: frozenset[Rule]) -> Json:
        body = wire.request(self.model, system, *outgoing.fitted(rules))
        body = {name: value for key, value in body.items() if (name := self._refused.get(key, key))}
        if self._our_limit:
            body["max_tokens"] = self._our_limit
        if Rule.ALWAYS_REASONING in rules and wire is openai:
            body = openai.with_reasoning(body)
        return body if Rule.NO_CACHE_MARKS in rules else with_cache_marks(self.model, body)

    async def _send(self, system: str, outgoing: Outgoing) -> tuple[Answer, Wire, Any, float]:
        """The answer, the API that gave it, the response's body, and the seconds taken."""
        retries = 0
        while True:
            await self.pace.turn()
            route, rules = self._route, self._rules
            request = partial(self._request, route.wire, system, outgoing)
            sent = request(rules)
            if self.model.api == "local":
                await self._prime(sent)
            began = time.monotonic()
            try:
                body = await self._post(route, sent)
                answer = self._parse(route.wire, body, outgoing)
            except RequestFault as fault:
                refused = fault.status in (400, 404, 422)
                if refused and (self._learn(fault, route, sent) or self._learn_rule(fault, request, rules)):
                    continue
                wait = min(_FIRST_WAIT * 2**retries, _LONGEST_WAIT) * _jitter.uniform(0.5, 1)
                if fault.wait is not None:
                    wait = fault.wait + _jitter.uniform(0, 0.1)
                if fault.retry and fault.status == 429:
                    self.pace.slow_down(wait)
                if not fault.retry or retries >= self.model.max_retries:
                    tries = f", after {retries + 1} tries" if retries else ""
                    moved = f"; {self._notes['api']}" if "api" in self._notes and fault.status == 404 else ""
                    raise Fault(f"{fault}{tries}{moved}", fault.scope) from None
                retries += 1
                await asyncio.sleep(wait)
            else:
                self.pace.speed_up()
                return answer, route.wire, body, time.monotonic() - began

    async def _prime(self, request: Json) -> None:
        from pepe_nb.models.local.server import primer

        with suppress(Fault):  # the real request will meet the same fault and report it
            await self._post(self._route, primer(request))

    async def _post(self, route: _Route, request: Json) -> Any:
        content = clean(json.dumps(request, ensure_ascii=False)).encode()
        try:
            status, headers, data = await self._connections.post(route.url, route.headers, content)
        except Unreachable as error:
            raise self._unreachable(self._hide(str(error)) or type(error).__name__) from None
        except OSError as error:
            why = self._hide(str(error)) or type(error).__name__
            raise RequestFault(
                f"the connection to {self.model.address} broke: {why}", "server", retry=True
            ) from None
        body = try_json(data)
        if body is None and route.wire is responses:
            body = responses.read_stream(data)
        if not 200 <= status < 300 or not isinstance(body, dict) or error_in(body):
            # Hide the key before the message is cut short, which could leave half of it.
            text = self._hide(data[:200_000].decode(errors="replace"))
            if fault := fault_in(status, headers, map_text(body, self._hide), text):
                raise fault
        return body

    def _unreachable(self, why: str) -> RequestFault:
        untrusted = "CERTIFICATE_VERIFY_FAILED" in why
        advice = "check base_url, and that the server is running"
        if untrusted:
            advice = "add its CA to the system's certificates, or point SSL_CERT_FILE at it"
        elif self._connections.proxy:
            scheme = self._route.url.partition(":")[0].upper()
            advice += f"; requests go through the proxy in {scheme}_PROXY or ALL_PROXY"
        return RequestFault(
            f"can't connect to {self.model.address}: {why} ({advice})", "model", retry=not untrusted
        )

    def _parse(self, wire: Wire, body: Any, outgoing: Outgoing) -> Answer:
        try:
            if not isinstance(body, dict):
                raise Malformed("no JSON object (is base_url the API's address?)")
            answer = wire.parse(body, set(outgoing.ids))
            count_usage(answer.message, body)
            if broke_off(finish := answer.message.finish):
                raise Malformed(f"the finish reason {finish!r:.80}")
        except (Malformed, AttributeError, LookupError, TypeError) as error:
            what = error if isinstance(error, Malformed) else "an unexpected shape"
            raise RequestFault(f"the model's response has {what}", "server", retry=True) from None
        if not answer.paused and (problem := finish_problem(finish)):
            too_long = re.search("length|tokens", finish or "", re.IGNORECASE)
            answer.problem = problem + ("; raise the model's max_tokens" if too_long else "")
        for call in answer.message.calls:
            outgoing.restore(call)
        _price(self.model, answer)
        return answer

    def _learn(self, fault: RequestFault, route: _Route, sent: Json) -> bool:
        """Adapt to a model that refuses a common setting. True if the request should go again."""
        said = fault.details.lower()
        if self._may_move(route) and _NEEDS_RESPONSES.search(said):
            self._move()
            return True
        if self._our_limit and (most := _CEILING.search(said)) and 0 < int(most[1]) < sent["max_tokens"]:
            self._our_limit = int(most[1])  # an older model
            return True
        if not _UNSUPPORTED.search(said):
            return False
        if "max_tokens" in sent and "max_completion_tokens" in said:
            self._refused["max_tokens"] = "max_completion_tokens"
        elif setting := next((key for key in ("temperature", "seed") if key in sent and key in said), None):
            self._refused[setting] = None
            self._notes[setting] = f"{self.model.name} does not take a {setting}, so it ran without one"
        elif "include" in sent and re.search("encrypted.content|\\binclude\\b", said):
            self._refused["include"] = None  # it doesn't reason
        else:
            return False
        return True

    def _learn_rule(
        self, fault: RequestFault, request: Callable[[frozenset[Rule]], Json], kept: frozenset[Rule]
    ) -> bool:
        """Keep from now on a rule that the server names, if the refused request broke it."""
        for rule in rules_named_in(fault.details):
            if request(kept | {rule}) != request(kept):
                self._rules |= {rule}
                return True
        return False


def _price(model: Model, answer: Answer) -> None:
    """The user's prices win over a cost that the provider reported, and that over list prices."""
    message = answer.message
    if None in message.tokens:
        return
    if rates := own_rates(model):
        message.cost = rates.price(message.usage)
    elif message.cost is None and (prices := list_prices(model)):
        message.cost, answer.cost_estimated = prices.price(message.usage), True


@lru_cache(maxsize=4)
def _recordings(path: Path, changed: int) -> dict[str, tuple[Any, float]]:
    lines = enumerate(path.read_bytes().splitlines(), 1)
    rows = [parse_json(line, str(path), first_line=number) for number, line in lines if line.strip()]
    try:
        return {row["key"]: (row["response"], row["seconds"]) for row in rows}
    except (KeyError, TypeError):
        raise PepeError(f"{path}: each line needs key, response and seconds.") from None
