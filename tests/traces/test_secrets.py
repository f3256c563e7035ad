import json

import pytest

import pepe_nb as pn
from pepe_nb.text import hide, known_secrets, shorten
from pepe_nb.traces.secrets import without_secrets

KEY = "sk-fake-A1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6Q7r8S9t0"


@pytest.mark.parametrize("kept", range(9, len(KEY) + 1))
def test_a_key_is_hidden_wherever_it_was_cut(kept):
    assert hide(shorten(f"got {KEY} and more", 4 + kept), [KEY]) == "got [hidden]…"


def test_an_ordinary_word_that_starts_a_password_stays():
    text = "The production database is in production"
    assert hide(text, ["production-9f8e7d6c"]) == text


def test_a_key_is_hidden_inside_json_text():
    key = 'pä"ss\\word-123456'
    assert hide(json.dumps({"key": key}), [key]) == '{"key": "[hidden]"}'


def test_the_environment_gives_keys_without_their_line_ends_and_no_file_names(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY + "\r\n")
    monkeypatch.setenv("SHOP_CREDENTIALS", __file__)
    assert KEY in known_secrets()
    assert __file__ not in known_secrets()


def test_every_part_of_a_trace_is_covered_and_the_original_is_left():
    call = {"id": "1", "function": {"name": "f", "arguments": json.dumps({"key": KEY})}}
    context = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": KEY}]
    trace = pn.Trace(
        prompt=KEY, reply=KEY, system_prompt=KEY, meta={"k": [KEY]}, context=context,
        steps=[pn.Step("tool", "f", KEY, {"key": KEY}, reason=KEY)],
    )  # fmt: skip
    assert KEY in str(trace.context)
    safe = without_secrets(trace, [KEY])
    assert KEY[:9] not in str(safe.to_dict())
    assert (safe.hidden, trace.hidden, trace.reply) == (True, False, KEY)


def test_an_import_shows_and_stores_no_key(ws, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    call = {"id": KEY, "function": {"name": KEY, "arguments": "{}"}}
    lines = [{"role": "user", "content": KEY}, {"role": "assistant", "tool_calls": [call]}, {"type": KEY}]
    records = [KEY, *(line | {"session_id": KEY} for line in lines)]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    with pytest.warns(pn.PepeWarning) as caught:
        frame = ws.import_traces(tmp_path / "log.jsonl")
    assert (frame["prompt"][0], list(frame["tools"][0])) == ("[hidden]", ["[hidden]"])
    assert KEY[:20] not in frame.to_csv() + str(caught[0].message)
    assert KEY[:20].encode() not in (ws.home / "pepe_nb" / "store.db").read_bytes()
