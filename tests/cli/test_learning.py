import pepe_nb as pn


@pn.tool(kind="action")
def refund(amount: int) -> str:
    return "Refunded."


def test_a_case_is_learnt_and_a_change_accepted(cli):
    ws = pn.Workspace()
    for key, amount in (("one", 20), ("two", 25), ("wrong", 200)):
        steps = [pn.Step("tool", "refund", "ok", {"amount": amount})]
        ws._home.traces.add([pn.Trace(id=key, prompt="Refund me", reply="Done.", steps=steps)])
    ended = cli("eval", "learn", "one", "two", "--bad", "wrong", "--suite", "s")
    assert ended.code == 0 and "since the good runs gave 20, 25" in ended.out
    agent = pn.FunctionAgent(lambda prompt: refund(30), tools=[refund])
    run = ws.run("s", agent=agent, progress=False).run_id[0]
    assert "would change 1 check" in cli("eval", "accept", run, "--dry-run").out
    assert cli("eval", "accept", run, "--case", "nothing").code == 2
    (row,) = cli("eval", "accept", run, "--keep-old", "--case", "Refund me", "--json").json
    assert row["after"] == [{"name": "refund", "args": {"amount": {"$one_of": [20, 25, 30]}}}]
    assert ws.run("s", agent=agent, progress=False).passed.all()
