import itertools
import time
from email.utils import formatdate

import pytest
from support.model_server import Response, call, fail, prompt_of, say
from support.replay import run

import pepe_nb as pn
from pepe_nb.models.faults import fault_in


def ask(ws, server, tools=(), **settings):
    return ws.ask("Q", pn.Agent("a", tools=tools, model=server.model(**settings)))


PASSING = {
    **{str(status): fail(status) for status in (408, 409, 429, 500, 502, 503, 529)},
    "dropped connection": None,
    "html from a gateway": Response("<h1>Bad gateway</h1>", 502),
    "402 with a wait": fail(402, headers={"retry-after": "0"}),
    "told to": fail(400, headers={"x-should-retry": "true"}),
    "overloaded in a 200": {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}},
    "error in a choice": {"choices": [{"error": {"code": 502}, "message": {"content": "Half"}}]},
    "text error in a 200": {"error": "model is loading"},
    "a minute's quota": fail(429, "You exceeded your current quota", quotaId="RequestsPerMinute"),
}
LASTING = {
    "check the API key": fail(401),
    "what the API key may use": fail(403),
    "id and base_url": fail(404),
    "HTTP 307": Response("", 307, {"location": "/elsewhere"}),
    "HTTP 422": Response({"detail": [{"msg": "bad field"}]}, 422),
    "HTTP 503": fail(503, headers={"x-should-retry": "false"}),
    "credit is used up": fail(402),
    "balance": fail(429, "balance", code="credit_balance_exhausted"),
    "day's": fail(429, "day's", details=[{"quotaId": "RequestsPerDayPerModel"}, {"retryDelay": "1s"}]),
    "per-day": fail(429, "Rate limit exceeded: free-models-per-day"),
    "too large": fail(429, "Request too large for m on tokens per min"),
    "3,600 s": fail(429, headers={"retry-after": "3600"}),
    "Provider returned error: bad schema": {
        "error": {"code": 400, "message": "Provider returned error", "metadata": {"raw": "bad schema"}}
    },
}


@pytest.mark.parametrize("kind", PASSING)
def test_a_passing_fault_repeats_the_request_and_not_the_tool(ws, server, kind):
    fired = []

    def refund():
        fired.append(1)

    server.script(call("refund"), PASSING[kind], say("Done."))
    assert ask(ws, server, [refund]).reply == "Done."
    assert fired == [1] and server.requests[1] == server.requests[2]


@pytest.mark.parametrize("said", LASTING)
def test_a_lasting_fault_fails_at_once(ws, server, said):
    server.script(LASTING[said], say("Never asked for."))
    assert said in ask(ws, server).error
    assert len(server.requests) == 1


@pytest.mark.parametrize(("retries", "requests"), [(0, 1), (2, 3)])
def test_retries_are_bounded(ws, server, retries, requests):
    server.answer = lambda body: fail(429, "slow down")
    assert "HTTP 429: slow down" in ask(ws, server, max_retries=retries).error
    assert len(server.requests) == requests


@pytest.mark.parametrize(
    ("headers", "error", "wait"),
    [
        ({"retry-after": "1.5"}, {}, 1.5),
        ({"retry-after": "-3"}, {}, 0),
        ({"retry-after-ms": "soon", "retry-after": "2"}, {}, 2),
        ({"retry-after": "Sunday, 06-Nov-94 08:49:37 GMT"}, {}, 0),
        ({"retry-after": "Sun Nov  6 08:49:37 1994"}, {}, 0),
        ({}, {"details": [{"retryDelay": "32s"}]}, 32),
        *(({"retry-after": text}, {}, None) for text in ("nan", "inf", "soon", "")),
    ],
)
def test_forms_of_retry_after(headers, error, wait):
    fault = fault_in(429, headers, {"error": {"message": "slow", **error}}, "")
    assert (fault.retry, fault.wait) == (True, wait)


def test_retry_after_as_a_future_date():
    headers = {"retry-after": formatdate(time.time() + 100, usegmt=True)}
    assert 60 < fault_in(429, headers, None, "slow").wait <= 100


def test_a_429_holds_back_every_worker_on_that_model(ws, server):
    arrivals, count = [], itertools.count()

    def answer(body):
        arrivals.append((prompt_of(body), time.monotonic()))
        if next(count) == 0:
            return fail(429, headers={"retry-after": "1"})
        time.sleep(0.4 if len(arrivals) <= 4 else 0)  # in flight when the refusal arrives
        return say("Hello.")

    server.answer = answer
    results = run(ws, pn.Agent("a", model=server.model()), *[{"expect": {"contains": "hello"}}] * 10)
    assert results.passed.all()
    assert all(at - arrivals[0][1] >= 1 for _, at in arrivals[4:])


@pytest.mark.parametrize("fault", [fail(401, "bad key"), fail(429, "empty", code="insufficient_quota")])
def test_a_model_that_cannot_work_is_stopped_while_the_other_finishes(ws, server, fault):
    server.answer = lambda body: fault if body["model"] == "bad" else say("Hello.")
    cases = [{"expect": {"not_contains": "x"}}] * 20
    results = run(ws, pn.Agent("a"), *cases, models=[server.model("bad"), server.model("good")])
    assert results.groupby("model").status.unique().map(list).to_dict() == {
        "bad": ["error"],
        "good": ["passed"],
    }
    assert sum(request["model"] == "bad" for request in server.requests) < 10


def test_a_dropped_temperature_is_said_and_not_sent_again(ws, server):
    refusal = fail(400, "Unsupported value: 'temperature' does not support 0")
    server.answer = lambda body: refusal if "temperature" in body else say("Hello.")
    ws.save_cases("s", [{"prompt": "Q", "expect": {"contains": "hello"}}])
    with pytest.warns(pn.PepeWarning, match="ran without one"):
        results = ws.run("s", [server.model(temperature=0)], repeats=3, concurrency=1, progress=False)
    assert results.passed.all() and len(server.requests) == 4


def test_an_endless_body_is_cut_short(ws, server):
    server.answer = lambda body: Response(itertools.repeat(b" " * 65536))
    assert "over the limit" in ask(ws, server).error
