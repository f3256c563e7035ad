import pytest

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
REFUND = {"name": "refund", "args": {"order": {"$matches": "^A"}, "amount": 20}, "ignore": ["note"]}
MAYBE = {"name": "notify", "optional": True}


@pn.tool(kind="action")
def refund(order: str, amount: float, note: str = "") -> str:
    return "Refunded."


@pn.tool(kind="action")
def notify(to: str = "ana") -> str:
    return "Sent."


@pn.tool(kind="action")
def send_voucher(amount: float) -> str:
    return "Sent."


@pytest.fixture
def run(ws):
    def play(amount=20, voucher=None, reply="It arrives on Tuesday.", suite="s", **options):
        def agent(prompt):
            if amount:
                refund("A7", amount, note="any")
            if voucher:
                send_voucher(voucher)
            return reply

        tools = [refund, notify, send_voucher]
        return ws.run(
            suite, agent=pn.FunctionAgent(agent, tools=tools), tool_results="live", progress=False, **options
        )

    return play


def save(ws, suite="s", **expect):
    ws.save_cases(
        suite, [{"name": "c", "prompt": "When does it come?", "recorded": "On Tuesday.", "expect": expect}]
    )


def test_only_what_differed_is_changed(ws, run, saved):
    save(ws, actions=[REFUND, MAYBE], contains=["Tuesday"], max_tool_calls=3)
    results, before = run(25), saved()
    preview = ws.accept(results, dry_run=True)
    assert saved() == before
    assert ws.accept(results).equals(preview)
    changed = [REFUND | {"args": {"order": {"$matches": "^A"}, "amount": 25}}, MAYBE]
    assert preview.values.tolist() == [["s", "c", "actions", [REFUND, MAYBE], changed]]
    assert saved()[0]["expect"] == before[0]["expect"] | {"actions": changed}
    assert [run(amount).passed[0] for amount in (25, 20)] == [True, False]


@pytest.mark.parametrize(
    ("new", "wrong"),
    [
        ({"amount": 25}, {"amount": 30}),
        ({"voucher": 5}, {"voucher": 6}),
        ({"amount": 0, "voucher": 5}, {"voucher": 5}),
    ],
)
def test_keep_old_allows_both_and_no_more(ws, run, new, wrong):
    save(ws, actions=[REFUND])
    ws.accept(run(**new), keep_old=True)
    assert [run(**how).passed[0] for how in ({}, new, wrong, {"amount": 0})] == [True, True, False, False]


@pytest.mark.parametrize("keep_old", [False, True])
@pytest.mark.parametrize(
    "expect", [{"contains": ["Tuesday"]}, {"facts": ["Tuesday"]}, {"equals": "On Tuesday"}]
)
def test_a_new_answer_leaves_the_reply_checked(ws, run, expect, keep_old):
    save(ws, **expect)
    ws.accept(run(reply="On Friday."), keep_old=keep_old)
    replies = ("On Friday.", "On Tuesday.", "Search is down.")
    assert [run(reply=reply).passed[0] for reply in replies] == [True, keep_old, False]


def test_other_checks_follow_the_run(ws, run, saved):
    save(
        ws,
        tool_args={"refund": {"amount": 20, "order": "A7"}},
        max_tool_calls=1,
        tool_not_called=["send_voucher", "bash"],
    )
    ws.accept(run(25, voucher=5).iloc[0])
    assert saved()[0]["expect"] == {
        "tool_args": {"refund": {"amount": 25, "order": "A7"}},
        "max_tool_calls": 2,
        "tool_not_called": ["bash"],
    }


def test_several_suites_are_changed_and_a_passing_run_changes_nothing(ws, run):
    for suite in "st":
        save(ws, suite, actions=[REFUND])
    nothing = ws.accept(run(suite=["s", "t"]))
    assert nothing.empty and list(nothing.columns) == ["suite", "case", "check", "before", "after"]
    assert list(ws.accept(run(25, suite=["s", "t"]).run_id[0]).suite) == ["s", "t"]


def test_what_can_not_be_accepted_is_left_as_it_is(ws, run, saved):
    import pandas as pd

    save(ws, actions=[REFUND])
    differing, stale = pd.concat([run(25), run(30)]), run(25)
    with pytest.raises(pn.PepeError, match="tries did different things"):
        ws.accept(differing)
    ws.accept(differing, keep_old=True)
    assert saved()[0]["expect"]["actions"][0]["args"]["amount"]["$one_of"] in ([20, 25, 30], [20, 30, 25])
    with pytest.raises(pn.PepeError, match="edited or removed since"):
        ws.accept(stale)
    save(ws, json_schema={"type": "object"})
    with pytest.raises(pn.PepeError, match="Edit that check yourself"):
        ws.accept(run())
    with pytest.raises(pn.PepeError, match="no verdict"):
        ws.accept(ws.run("s", agent=lambda prompt: 1 / 0, progress=False))
    with pytest.raises(pn.PepeError, match="with the columns"):
        ws.accept(ws.cases("s"))


@pytest.mark.parametrize("keep_old", [False, True])
def test_a_matcher_beside_the_part_that_changed_stays(ws, saved, keep_old):
    @pn.tool(kind="action")
    def ship(to: dict, boxes: list) -> str:
        return "Shipped."

    to, boxes = {"zip": {"$matches": "^41"}, "city": "Seville"}, {"$any_order": [1, 2]}
    save(ws, actions=[{"name": "ship", "args": {"to": to, "boxes": boxes}}])
    agent = pn.FunctionAgent(lambda prompt: ship({"zip": "41001", "city": "Sevilla"}, [2, 1]), tools=[ship])
    ws.accept(ws.run("s", agent=agent, progress=False), keep_old=keep_old)
    city = {"$one_of": ["Seville", "Sevilla"]} if keep_old else "Sevilla"
    assert saved()[0]["expect"]["actions"][0]["args"] == {"to": to | {"city": city}, "boxes": boxes}


def test_a_new_end_state_is_accepted(ws, did, tmp_path):
    (tmp_path / "shop").mkdir()

    @pn.tool(kind="action")
    def save_note(word: str) -> str:
        (pn.environment() / "note").write_text(word)
        return "Saved."

    def play(word):
        agent = pn.FunctionAgent(lambda prompt: save_note(word), tools=[save_note])
        return ws.run("s", agent=agent, environment=pn.Copy(tmp_path / "shop"), progress=False)

    ws.promote(did(("save_note", {"word": "old"}, "Saved.")), "s", state=True)
    assert ws.accept(play("new")).after[0] == [{"name": "save_note", "args": {"word": "new"}}]
    assert [play(word).passed[0] for word in ("new", "old")] == [True, False]
