import base64
import gzip
import json
import random
import string
import uuid

import pytest

import pepe_nb as pn
from pepe_nb.text import hide, known_secrets, shorten
from pepe_nb.traces.secrets import without_secrets

KEY = "fake-A1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6Q7r8S9t0"  # of no known shape
ALNUM, HEX = string.ascii_letters + string.digits, "0123456789abcdef"
URL_SAFE, BASE64 = ALNUM + "-_", ALNUM + "+/"
chance = random.Random(0)


def some(characters, count):
    return "".join(chance.choices(characters, k=count))


def encoded(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


def pem(lines):
    return ["-----BEGIN RSA " + "PRIVATE KEY-----", *lines, "-----END RSA " + "PRIVATE KEY-----"]


SHAPES = {
    "openai": lambda: "sk-proj-" + some(URL_SAFE, 156),
    "anthropic": lambda: "sk-ant-api03-" + some(URL_SAFE, 95),
    "deepseek": lambda: "sk-" + some(HEX, 32),
    "langfuse": lambda: f"sk-lf-{uuid.UUID(some(HEX, 32))}",
    "stripe": lambda: "sk_live_" + some(ALNUM, 24),
    "groq": lambda: "gsk_" + some(ALNUM, 52),
    "hugging face": lambda: "hf_" + some(string.ascii_letters, 34),
    "aws": lambda: "AKIA" + some(string.ascii_uppercase + "234567", 16),
    "google": lambda: "AIza" + some(URL_SAFE, 35),
    "github": lambda: "ghp_" + some(ALNUM, 36),
    "gitlab": lambda: "glpat-" + some(URL_SAFE, 20),
    "slack": lambda: f"xoxb-{some(string.digits, 12)}-{some(string.digits, 13)}-{some(ALNUM, 24)}",
    "sendgrid": lambda: f"SG.{some(URL_SAFE, 22)}.{some(URL_SAFE, 43)}",
    "jwt": lambda: f"{encoded({'alg': 'HS256'})}.{encoded({'sub': some(HEX, 9)})}.{some(URL_SAFE, 43)}",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_key_is_hidden_by_its_shape_wherever_it_stands(shape):
    places = [
        "{}",
        "Use {}.",
        "KEY={}\n",
        "https://a.test/?key={}&x=1",
        "https://a.test/{}/x",
        "é:\n{}",
        "密钥{}",
    ]
    for place in places * 30:
        text, hidden = place.format(SHAPES[shape]()), place.format("[hidden]")
        assert hide(text, []) == hidden
        as_json = json.dumps([text], ensure_ascii=False)
        assert json.loads(hide({"result": as_json}, [])["result"]) == [hidden]
        assert json.loads(hide(json.dumps([text]), [])) == [hidden]


@pytest.mark.parametrize(
    ("place", "key"),
    [
        ("-H 'Authorization: Bearer {}'", some(ALNUM, 16)),
        ("authorization: bearer {}.", some(BASE64, 42) + "=="),
        ('{{"Authorization": "Basic {}"}}', some(BASE64, 32)),
        ("aws_secret_access_key = {}", some(BASE64, 40)),
        ("AccountName=a;AccountKey={}==;Suffix=b", some(BASE64, 86)),
        ("x-api-key: {}", some(HEX, 32)),
        ("My API key is {}.", some(HEX, 32)),
        ("cli --api-key {} list", some(HEX, 32)),
        ("export GITHUB_TOKEN={}", some(HEX, 40)),
        ("https://a.test/c?sv=2020&sig={}&sp=r", some(ALNUM, 43)),
        ("https://hooks.test/services/{}", "T0000AAAA/B0000BBBB/" + some(ALNUM, 24)),
        ("bot123456789:{}", "AA" + some(ALNUM, 33)),
        ('{{"clientSecret": "{}"}}', some(URL_SAFE, 40)),
        ("postgres://shop:{}@db.test:5432/shop", "shop"),
        ("redis://:{}@[::1]", "p@ss%2Fw:rd"),
        ("key:\n{}\nend", "\n".join(pem([some(BASE64, 64)] * 9))),
        ("1 {}", "\n2 ".join(pem([some(BASE64, 64)] * 9))),
        ("{}…", "\n".join(pem([some(BASE64, 64)] * 9))[:300]),
    ],
    ids=range(18),
)
def test_a_key_is_hidden_by_what_surrounds_it(place, key):
    text, hidden = place.format(key), place.format("[hidden]")
    assert hide(text, []) == hidden == hide(hidden, [])
    assert json.loads(hide(json.dumps(text), [])) == hidden


def test_a_key_that_an_argument_names_is_hidden_in_the_whole_turn():
    key = some(HEX, 32)
    trace = pn.Trace(prompt=f"Use {key}", steps=[pn.Step("tool", "f", f"saved {key}", {"api_key": key})])
    assert key not in str(without_secrets(trace, []).to_dict())


@pytest.mark.parametrize(
    "text",
    [
        f"commit {some(HEX, 40)}, sha256:{some(HEX, 64)}, {uuid.UUID(some(HEX, 32))}",
        f"call_{some(ALNUM, 24)} toolu_01{some(ALNUM, 22)} re_{some(ALNUM, 24)} pk_live_{some(ALNUM, 24)}",
        f"task-{some(HEX, 32)} risk-{some(ALNUM, 32)} sk-learn-pipeline-for-classification",
        f'{{"next_page_token": "{some(ALNUM, 40)}", "idempotency_key": "{some(HEX, 32)}"}}',
        "api_key=settings.OPENAI_API_KEY_2, Authorization: Bearer YOUR_ACCESS_TOKEN_HERE",
        "the bearer responsibilities of hf_AutoModelForCausalLM",
        "postgres://user:${PASSWORD}@db, http://user:password@host, http://a.test:80/@ana, git@a.test:b/c",
        "if line == '-----BEGIN " + "PRIVATE KEY-----': refuse()",
        f"data:image/png;base64,{some(BASE64, 500)}/AIza{some(BASE64, 5000)}",
    ],
    ids=range(9),
)
def test_ids_hashes_and_placeholders_stay(text):
    assert hide(text, []) is text


def test_nothing_in_real_logs_is_taken_for_a_key(shared):
    folders = ("traces", "conversations", "office", "answers", "topics")
    files = [path for name in folders for path in (shared / name).rglob("*") if path.is_file()]
    assert len(files) > 50
    for path in files:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert hide(text := data.decode(errors="replace"), []) is text, path


def test_the_environment_gives_keys_under_other_names_and_in_urls(monkeypatch):
    password = some(ALNUM, 11) + "7"
    monkeypatch.setenv("SHOP_API_KEY_2", KEY)
    monkeypatch.setenv("DATABASE_URL", f"postgres://shop:{password}@db.test/shop")
    monkeypatch.setenv("KEY_VAULT_NAME", "production-vault")
    assert hide(f"{KEY} {password} production-vault") == "[hidden] [hidden] production-vault"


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
        prompt=KEY,
        reply=KEY,
        system_prompt=KEY,
        meta={"k": [KEY]},
        context=context,
        steps=[pn.Step("tool", "f", KEY, {"key": KEY}, reason=KEY)],
    )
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


@pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
def test_a_key_of_a_known_shape_reaches_no_file(ws, tmp_path):
    key = SHAPES["github"]()
    call = {"id": "1", "function": {"name": "save", "arguments": json.dumps({"value": key})}}
    said = [
        {"role": "system", "content": key},
        {"role": "user", "content": f"Save {key}"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": key},
        {"role": "assistant", "content": f"Saved {key}"},
    ]
    (tmp_path / "log.jsonl").write_text(json.dumps({"messages": said * 2, "user": key}))
    imported = ws.import_traces(tmp_path / "log.jsonl")
    with ws.record(key, session=key, meta={"key": key}) as turn:
        turn.reply = key
    ws.label(imported, "good", note=key, tags=[key])
    ws.promote(ws.conversations(source="openai"), "s")
    results = ws.run("s", agent=lambda prompt: f"Here: {key}", tool_results="live", progress=False)
    assert key not in imported.to_csv() + results.to_csv()

    results = results.assign(reply=key, prompt=key)  # as in a baseline of an earlier release
    for name in ("results.jsonl", "results.csv"):
        pn.export(results, ws.home / name)
    for name in ("report.md", "report.html"):
        pn.report(results, ws.home / name)
    assert [path.name for path in ws.home.rglob("*.*") if key[:20].encode() in path.read_bytes()] == []
