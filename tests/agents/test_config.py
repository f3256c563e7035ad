import json
import shutil
import warnings
from pathlib import Path

import pytest
from support.model_server import fail
from support.replay import run

import pepe_nb as pn
from pepe_nb.runs.options import Options

HOME = Path(__file__).parents[1] / "data" / "pepe_home"


@pytest.fixture
def pepe(tmp_path, server, monkeypatch):
    """The home that Pepe wrote, with its models moved to our server."""
    home = shutil.copytree(HOME, tmp_path / "pepe")
    config = json.loads((home / "config.json").read_bytes())
    for model in config["models"].values():
        model["base_url"] = server.url + "/"
    (home / "config.json").write_text(json.dumps(config))
    for name in ("LOCAL_MAIN_KEY", "LOCAL_SMALL_KEY", "HARBOR_WRITER_KEY", "DEMO_TEAM"):
        monkeypatch.setenv(name, name.lower())
    return pn.Workspace(home)


@pytest.fixture
def configure(ws, server):
    def write(model=None, encoding="utf-8", **config):
        config = {"models": {"m": {"model": "id", "base_url": server.url} | (model or {})}} | config
        ws.home.mkdir(exist_ok=True)
        text = json.dumps(config, indent=1, ensure_ascii=False)
        (ws.home / "config.json").write_text(text, encoding, newline="\r\n")

    return write


def ask(ws, *args, **options):
    """The trace, and the text of the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trace = ws.ask("Q", *args, **options)
    return trace, "\n".join(str(w.message) for w in caught if w.category is pn.PepeWarning)


def test_defaults_come_from_pepes_config(pepe, server):
    before = (pepe.home / "config.json").read_bytes()
    trace, warned = ask(pepe)
    assert (trace.agent, trace.model, warned) == ("default/assistant", "local-main", "")
    assert trace.cost == pytest.approx((20 * 2.5 + 5 * 10) / 1e6)
    request = server.requests[0]
    assert (request["model"], request["temperature"], len(request["tools"])) == ("demo-large", 0.7, 7)
    assert server.heads[0][1]["authorization"] == "Bearer local_main_key"
    assert (pepe.home / "config.json").read_bytes() == before


@pytest.mark.parametrize("name", ["harbor/support", "harbor/SUPPORT", "a_da938ab6"])
def test_an_agent_gets_its_persona_and_temperature(pepe, server, name):
    trace, warned = ask(pepe, name, "LOCAL-small")
    assert (trace.agent, trace.model) == ("harbor/support", "local-small")
    request = server.requests[0]
    persona, *rest = request["messages"][0]["content"].split("\n\n")
    assert persona.startswith("You are Marina")
    assert rest == ["## IDENTITY.md\nName: Marina", "Files in your workspace: returns.md"]
    assert (request["temperature"], request["max_tokens"]) == (0.2, 1024)
    assert server.heads[0][1]["x-team"] == "team-demo_team"
    assert "send_to_agent" in warned and "pii_redact" in warned


def test_a_projects_model_speaks_anthropic(pepe, server):
    server.answer = lambda body: {"content": [{"type": "text", "text": "Hi."}], "stop_reason": "end_turn"}
    for model in (None, "writer"):
        trace, _ = ask(pepe, "harbor/billing", model)
        assert (trace.model, trace.reply) == ("harbor/writer", "Hi.")
    assert (server.heads[0][0], server.requests[0]["max_tokens"]) == ("/v1/messages", 2048)


@pytest.mark.parametrize(("agent", "model"), [("support", None), ("harbor/x", None), (None, "local-mian")])
def test_an_unknown_name_is_never_the_default(pepe, server, agent, model):
    with pytest.raises(pn.PepeError, match=r"unknown (agent|model)"):
        pepe.ask("Q", agent, model)
    assert server.requests == []


def test_a_fallback_model_never_answers(pepe, server):
    server.answer = lambda body: fail(503)
    assert ask(pepe)[0].outcome == "error"
    assert {request["model"] for request in server.requests} == {"demo-large"}


def test_lacking_tools_are_named_once_and_agent_overrides_the_cases(pepe):
    pepe.save_cases(
        "s", [{"prompt": p, "agent": "harbor/support", "expect": {"contains": "h"}} for p in "ab"]
    )
    with pytest.warns(pn.PepeWarning) as caught:
        pepe.run("s", ["local-main", "local-small"], progress=False)
    assert sum("send_to_agent" in str(warning.message) for warning in caught) == 1
    assert set(pepe.run("s", agent="assistant", progress=False).agent) == {"default/assistant"}


def test_the_older_shape(ws, server, configure):
    configure(
        models={name: {"model": name, "base_url": server.url} for name in ("big", "small", "acme/own")},
        root={"default_agent": "helper", "default_model": "small"},
        companies={"acme": {"default_model": "acme/own"}},
        agents={"helper": {"tools": []}, "other": {"model": "big"}, "acme/sales": {}},
    )
    names = (None, "default/other", "acme/sales")
    assert [ws.ask("Q", name).model for name in names] == ["small", "big", "acme/own"]
    assert ["tools" in request for request in server.requests] == [False, True, True]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_short_config_as_editors_save_it(ws, server, configure, encoding):
    configure(encoding=encoding, agents={"apoio": {"system_prompt": "Olá", "tools": ["list_dir"]}})
    assert ws.ask("Q").agent == "apoio"
    assert server.requests[0]["messages"][0]["content"] == "Olá"


def test_a_persona_with_a_byte_order_mark_and_crlf(ws, server, configure):
    configure(agents={"a": {"system_prompt": "seed", "workspace": "files"}})
    (ws.home / "files").mkdir()
    for text in ("\ufeffOlá\r\nMundo\r\n", " \n"):
        (ws.home / "files" / "SOUL.md").write_bytes(text.encode())
        ws.ask("Q")
    assert [request["messages"][0]["content"] for request in server.requests] == ["Olá\nMundo", "seed"]


def test_an_empty_home_has_an_assistant(ws, server):
    assert list(run(ws, None, models=[server.model()]).agent) == ["assistant"]
    assert len(server.requests[0]["tools"]) == 7


def test_a_connections_name_wins_over_the_shorthand(ws, server, configure, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    configure(models={"ollama:a": {"model": "ollama:b", "max_tokens": 9}})
    ws.ask("Q", model="ollama:a")
    assert (server.requests[0]["model"], server.requests[0]["max_tokens"]) == ("b", 9)


def test_secret_references(ws, server, configure, tmp_path, monkeypatch):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbffrom-file\r\n")
    monkeypatch.setenv("GATEWAY", server.url)
    configure(
        {"api_key": f"file:{tmp_path / 'key'}", "base_url": "${GATEWAY}", "headers": {"x": "a${UNSET}"}}
    )
    assert "UNSET" in ask(ws)[1]
    configure({"api_key": "exec:echo from-command"})
    pn.Workspace(ws.home, allow_exec=True).ask("Q")
    assert [headers["authorization"] for _, headers in server.heads] == [
        "Bearer from-file",
        "Bearer from-command",
    ]


def test_exec_does_not_run_unasked(ws, configure, tmp_path):
    configure({"api_key": f"exec:echo > {tmp_path / 'ran'}"})
    with pytest.raises(pn.PepeError, match="allow_exec"):
        ws.ask("Q")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"model": {"api_key": "${NOT_SET}"}}, "NOT_SET is not set"),
        ({"model": {"api_key": "sk-${NOT_SET}"}}, "NOT_SET is not set"),
        ({"model": {"api_key": "file:absent"}}, "can't read absent"),
        ({"model": {"api": "gemini-native"}}, "does not speak"),
        ({"model": {"require_redaction": True}}, "requires redaction"),
        ({"model": {"max_tokens": "many"}}, "model 'm', key \"max_tokens\""),
        ({"model": {"base_url": None, "baseUrl": "http://127.0.0.1:1"}}, 'under "base_url", not "baseUrl"'),
        ({"models": ["m"]}, "must be an object of objects"),
        ({"agents": {"a": {"tools": "bash"}}}, "agent 'a', key \"tools\""),
        ({"agents": {"a": {"model": "gone"}}}, "unknown model 'gone'"),
        ({"agents": {"a": {"workspace": "gone"}}}, "is not a folder"),
        ({"agents": {"a": {}, "b": {}}}, 'no "default_agent"'),
        ({"default_agent": "gone"}, "unknown agent 'gone'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_config_that_cannot_work_says_why(ws, server, configure, config, said):
    configure(**config)
    with pytest.raises(pn.PepeError, match=said):
        ws.ask("Q")
    assert server.requests == []


def test_misspelt_keys_are_pointed_out(ws, configure):
    configure({"temprature": 0}, agent={"a": {}})
    warned = ask(ws)[1]
    assert 'Did you mean "agents"' in warned and 'Did you mean "temperature"' in warned


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"models": {},\n}', r"line \d.*trailing comma"),
        ("{\n// mine\n}", "line 2.*comment"),
        ("{“models”: {}}", "smart quotes"),
        ('{"models": {"m": {"api_key": "sk-first-secret", "api_key": "sk-last-secret"}}}', "repeated"),
        ("[]", "a config is an object"),
    ],
)
def test_a_broken_file_gives_its_place_and_no_key(ws, text, said):
    ws.home.mkdir()
    (ws.home / "config.json").write_bytes(text.encode())
    with pytest.raises(pn.PepeError, match=rf"config\.json.*{said}") as caught:
        ws.ask("Q")
    assert "secret" not in str(caught.value)


def test_an_agent_with_hooks_sends_nothing_off_the_machine_unasked(ws, server, configure):
    models = {
        "far": {"model": "id", "base_url": "https://models.invalid/v1", "api_key": "k"},
        "near": {"model": "id", "base_url": server.url},
    }
    configure(models=models, agents={"a": {"model": "far", "hooks": ["pii_redact"]}})
    with pytest.raises(pn.PepeError, match="unredacted"):
        ws._plan(Options(suite="smoke"))
    assert run(ws, None, models="near").passed.all()


def test_a_rescore_has_no_verdict_on_an_agent_that_has_changed(ws, configure):
    configure(agents={"a": {"system_prompt": "Be kind."}})
    first = run(ws, None).run_id[0]
    assert ws.rescore(first, progress=False).passed.all()
    configure(agents={"a": {"system_prompt": "Be rude."}})
    assert "the agent changed since the run" in ws.rescore(progress=False).error[0]


@pytest.mark.parametrize("wanted", [True, False])
def test_prompt_cache_is_read(ws, configure, wanted):
    configure({"prompt_cache": wanted})
    assert ws._home.config().model(None).prompt_cache is wanted
