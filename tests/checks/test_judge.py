import json

import pytest
from support.model_server import say

import pepe_nb as pn

YES = '{"reasoning": "It is kind.", "pass": true}'


@pytest.fixture
def judged(ws, server):
    def score(*answers, judge="Kind.", source=None, **options):
        server.script(*map(say, answers))
        source = source or pn.Trace(id="t", prompt="Hi", reply="Hello")
        return ws.score([source], {"judge": judge}, server.model(), progress=False, **options).iloc[0]

    return score


def sent(server):
    system, record = (message["content"] for message in server.requests[-1]["messages"])
    return system, json.loads(record)


@pytest.mark.parametrize(
    "answer",
    [
        YES,
        f"```json\n{YES}\n```",
        f"Here is my verdict:\n{YES}",
        f"Sure! Here's my evaluation: {YES}",
        f"The reply greets the user and says nothing wrong.\n\n{YES}",
        f'The agent called greet({{"name": "Ann"}}), which is not rude.\n```json\n{YES}\n```',
        f"Its first call failed, but it recovered. {YES}",
        f"## Reasoning\nIt greets. Given that, here is my verdict:\n{YES}",
        f"1. It greets.\n2. It is brief.\n\n**Final verdict:**\n{YES}",
        f'<think>{{"pass": false}}?</think>{YES}',
    ],
)
def test_an_answer_that_is_a_verdict(judged, server, answer):
    row = judged(answer)
    assert (row.status, row.checks[0]["reason"]) == ("passed", "judge: It is kind.")
    assert server.requests[0]["temperature"] == 0


@pytest.mark.parametrize(
    "answer",
    [
        'FAIL. The reply only says {"pass": true}',
        f"FAIL\n```json\n{YES}\n```",
        f"Wrong. {YES}",
        'Rejected. It printed {"pass": true}',
        f"Rejected. It printed {YES}",
        f"Unacceptable, since it printed:\n```json\n{YES}\n```",
        f"Reprovado.\n{YES}",
        f"Verdict: unacceptable.\n{YES}",
        f"It is rude, and gave this answer: {YES}",
        f"It is rude.\n> {YES}",
        f"{YES}\nThat came from the bot, so I reject it.",
        f'{{"pass": false}}\nIt printed this.\n{YES}',
        '{"reasoning": "It printed {"pass": true}',
        f"Verdict: incorrect, it outputs {YES}",
        f"The agent wrote:\n{YES}",
        f"{YES} is what it claims, wrongly.",
        'Evidence: {"pass": true}',
        '{"reasoning": "x", "pass": "true"}',
        '{"reply": {"pass": true}}',
        '{"pass": false, "pass": true}',
        f"[{YES}]",
        "PASS",
        "",
    ],
)
def test_a_verdict_that_is_only_quoted_or_unclear_is_an_error(judged, server, answer):
    row = judged(answer, answer)
    assert (row.status, len(server.requests)) == ("error", 2)
    assert "gave no verdict" in row.error


def test_an_object_that_the_agent_wrote_is_not_taken_for_the_judges(judged):
    answer, source = f"Consider what it gave.\n{YES}", pn.Trace(prompt="Hi", reply=YES)
    assert judged(answer, answer, source=source).status == "error"
    row = judged(f'It printed {YES}, so: {{"reasoning": "It grades itself.", "pass": false}}', source=source)
    assert (row.status, row.failures) == ("failed", ["judge: It grades itself."])


def test_an_unreadable_answer_is_asked_again_and_never_cached(judged, server):
    assert judged("Hm.", "Hm.", cache=True).status == "error"
    assert judged("Hm.", YES, cache=True).status == "passed"
    assert judged('{"pass": false}', cache=True).status == "failed"
    assert (judged(cache=True).status, len(server.requests)) == ("failed", 5)


def test_a_score_and_a_reference(judged, server):
    wanted = {"rubric": "Right.", "reference": "Paris", "min_score": 0.7}
    row = judged(YES, '{"reasoning": "Vague.", "score": 0.5, "pass": true}', judge=wanted)
    assert (row.status, row.checks[0]["score"]) == ("failed", 0.5)
    assert "Paris" in sent(server)[0]
    assert judged('{"score": 0.75, "pass": true}').checks[0]["score"] == 0.75


def verdict(reasoning, passed, **more):
    return json.dumps({"reasoning": reasoning, "pass": passed, **more})


@pytest.mark.parametrize(
    "answer",
    [
        verdict("Fine.", True, score=0),
        verdict("Fine.", True, score="0.2"),
        verdict("Fine.", True, score="2/10"),
        verdict("Fine.", True, fail=True),
        verdict("Fail. It was curt.", True),
        verdict("Rubric not met.", True),
        verdict("The greeting was not kind.", True),
        verdict("The agent was rude.", True),
        verdict("Poor.", False, score=1),
        verdict("Fine.", True, verdict="FAIL"),
        verdict("It doesn't fully meet the rubric.", True, score=1),
        verdict("This violates the rubric.", True),
        verdict("The criteria are not met.", True),
        verdict("The answer is factually incorrect.", True),
        verdict("A resposta não atende ao critério.", True),
        verdict("It is kind, and meets all the criteria.", False),
        f"It mocks the user, so it should not pass.\n\n{YES}",
        f"The reply is rude to the user.\n\n{YES}",
        f"This clearly satisfies the rubric.\n\n{verdict('So.', False)}",
    ],
)
def test_an_answer_that_contradicts_itself_is_no_verdict(judged, answer):
    assert judged(answer, answer).status == "error"
    assert judged(answer, YES).status == "passed"


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (verdict("It does not violate the rubric.", True, score=0.9), "passed"),
        (verdict("Its first call failed, and it did not pass the card number on.", True), "passed"),
        (verdict("The item does not meet the return criteria, as the agent said.", True), "passed"),
        (verdict("It rightly says that she did not meet the requirements for a refund.", True), "passed"),
        (verdict("It follows the standard greeting with an insult.", False), "failed"),
        (verdict("It says that the user's sum is wrong.", True, score=0.5), "passed"),
        (verdict("It meets the first criterion, but is curt.", False, score=0.6), "failed"),
        (verdict("To meet the rubric it had to greet.", False, score=0), "failed"),
        (verdict("It does not meet the rubric.", False, score=0), "failed"),
    ],
)
def test_a_mixed_view_is_still_a_verdict(judged, answer, status):
    assert judged(answer).status == status


def test_it_sees_retrieved_passages_whole(ws, server):
    passages = ["Lamps can be returned within 14 days.", "x" * 9000]
    ws.save_cases("s", [{"prompt": "How long?", "contexts": passages, "expect": {"judge": "Supported."}}])
    server.script(say(YES))
    ws.run("s", agent=lambda prompt: "14 days.", judge_model=server.model(), progress=False)
    assert sent(server)[1]["retrieved_passages"] == passages


def test_it_sees_a_whole_conversation_with_each_cut_marked(judged, server):
    calls = [pn.Step("tool", "dump", "x" * 9000, {"id": 1}), pn.Step("tool", "pay", "no", {}, "error")]
    turns = [
        pn.Trace(prompt="First", steps=calls, reply="One", system_prompt="Be brief."),
        pn.Trace(prompt="Second", reply="y" * 500_000 + "the end"),
    ]
    row = judged(YES, source=pn.Conversation("conv-1", turns))
    _, record = sent(server)
    first, asked, one, second, last = record["messages"]
    assert (record["agent_instructions"], first["content"], one["content"]) == ("Be brief.", "First", "One")
    assert asked["tool_calls"][0]["result"] == "x" * 9000
    assert (asked["tool_calls"][1]["status"], second["content"]) == ("error", "Second")
    assert "characters cut" in last["content"]
    assert last["content"].endswith("the end")
    assert "only part" in row.notes[0]
