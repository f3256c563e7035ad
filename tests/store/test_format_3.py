import shutil
from pathlib import Path

import pepe_nb as pn


def test_a_version_3_home_opens_whole(tmp_path):
    """Like the earlier ones, this home is never regenerated."""
    ws = pn.Workspace(shutil.copytree(Path(__file__).parents[1] / "data" / "home_v3", tmp_path / "old"))
    assert len(ws.conversations()) == 26
    assert ws.traces(agent="greeter").reply.tolist() == ["Olá!"]
    (right,) = ws.conversations(tool="cancel", meta={"tier": "gold"}).id
    assert [call.text for call in ws.conversation(right).calls] == ["São Paulo", '{"refund": 12}']
    assert ws.labels()[["id", "label", "note", "tags"]].values.tolist() == [
        [right, "good", "Asked first", ["money"]]
    ]
    assert dict(ws.tools()[["name", "kind"]].values) == {"locate": "lookup", "cancel": "action"}
    assert not ws.import_traces(ws.home / "log.jsonl", agent="shop").added.any()

    parcels = ws.topics(progress=False).set_index("name").topic["Late parcels"]
    assert ws.conversations(topic=parcels).prompt.str.contains("parcel").sum() == 12

    assert ws.cases("shop")[["from_trace", "asked_first"]].values.tolist() == [[right, ["cancel"]]]
    results = ws.results()
    assert results.status.tolist() == ["passed", "diverged"]
    assert ws.conversation(results.trace_id[0]).turns[1].tools == ["cancel"]
    rescored = ws.rescore(results.run_id[0], progress=False)
    assert rescored[["status", "case_id", "case_hash"]].equals(results[["status", "case_id", "case_hash"]])
    assert set(pn.diff(pn.read_results(ws.home / "baseline.jsonl"), rescored).change) == {"same", "diverged"}
