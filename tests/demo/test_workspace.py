import json

import pytest

import pepe_nb as pn
from pepe_nb.demo import remake
from pepe_nb.demo.workspace import HOME, MODELS, TRACES, use_persona
from pepe_nb.models import client
from pepe_nb.models.local import server

STALE = "The demo's recordings are stale. Remake them: python -m pepe_nb.demo.remake FOLDER"


@pytest.fixture
def demo(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "serve", lambda spec: pytest.fail("a recorded demo started a model"))
    return pn.demo_workspace(path=tmp_path / "demo é")


def test_the_traces_are_real_turns_and_some_failed(demo):
    traces = demo.traces(agent="support")
    assert len(traces) == 30
    assert set(traces["agent"]) == {"support"}
    assert (traces["tokens_out"] > 0).all()
    errors = " ".join(demo.trace(id).error for id in demo.traces(agent="support", outcome="error")["id"])
    assert "step limit" in errors and "cut off" in errors
    assert any(demo.trace(id).history for id in traces["id"])


@pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
def test_the_recordings_hold_every_promised_run_and_nothing_else(demo, monkeypatch):
    asked, recordings = set(), client._recordings

    class Watched(dict):
        def get(self, key):
            if key in self:
                asked.add(key)
            return super().get(key)

    monkeypatch.setattr(client, "_recordings", lambda *file: Watched(recordings(*file)))
    for results in remake.recorded_runs(demo):
        assert results["cached"].all(), STALE
    for trace in remake.demo_traces():
        again = demo.ask(trace.prompt, model=trace.model, session=trace.session and "again")
        assert again.error == trace.error, STALE
        if not trace.history:  # asked again, a later turn also sees the earlier tool results
            assert (again.reply, again.tools) == (trace.reply, trace.tools), STALE
    lines = (HOME / "recordings.jsonl").read_bytes().splitlines()
    assert asked == {json.loads(line)["key"] for line in lines}, STALE


def test_the_suite_is_green_until_the_persona_goes_stale(demo):
    results = demo.run("support", MODELS, progress=False)
    large, small = (results[results["model"] == name] for name in MODELS)
    assert len(large) == 10 and large["passed"].all()
    assert not small["passed"].all()

    use_persona(demo.home, "stale")
    price = demo.run("support", progress=False).set_index("case").loc["How much is the Pro plan?"]
    assert "tool read_file was not called" in price["failures"]
    assert "$29" in price["reply"]


def test_the_warm_connection_is_flaky(demo):
    rates = demo.run("support", remake.WARM, repeats=3, progress=False).groupby("case")["passed"].mean()
    assert rates.between(0, 1, inclusive="neither").any()


def test_a_question_that_was_never_recorded_is_an_error(demo):
    trace = demo.ask("Do you sell umbrellas?")
    assert trace.outcome == "error"
    assert "live=True" in trace.error


def test_each_copy_is_fresh(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    first, second = pn.demo_workspace(), pn.demo_workspace(live=True)
    first.remove_case("support", "How much is the Pro plan?")
    assert (len(first.cases("support")), len(second.cases("support"))) == (9, 10)
    assert "recordings" not in (second.home / "config.json").read_text()


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(pn.PepeError, match="not empty"):
        pn.demo_workspace(path=tmp_path)
    with pytest.raises(pn.PepeError, match="another folder"):
        pn.demo_workspace(path=tmp_path / "config.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_data_names_no_model_file():
    assert b".gguf" not in TRACES.read_bytes() + (HOME / "recordings.jsonl").read_bytes()
