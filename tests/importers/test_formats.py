"""One run, written in every format and container, reads the same."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from pepe_nb.errors import PepeError
from pepe_nb.importers.reader import read_traces
from pepe_nb.importers.registry import names

DATA = Path(__file__).parents[1] / "data"
SAMPLES = sorted((DATA / "imports").iterdir())
pytestmark = pytest.mark.filterwarnings("error::pepe_nb.notes.PepeWarning")
every_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)


@every_sample
def test_the_run_is_found(sample):
    format = sample.stem.partition("-")[0]
    (trace,) = read_traces(sample)
    assert (trace.prompt, trace.reply) == ("Where is order 7, São Paulo?", "Order 7 ships today.")
    assert [(s.name, s.args, s.text, s.status) for s in trace.calls] == [
        ("find_order", {"number": 7}, "Packed.", "ok")
    ]
    assert (trace.source, trace.outcome, trace.history) == (format, "ok", [])
    assert list(read_traces(sample, format)) == [trace]
    if format not in ("openai", "anthropic"):
        assert (trace.at.isoformat(), trace.seconds) == ("2025-06-15T15:06:40+00:00", 9)


@pytest.mark.parametrize(
    "name",
    [
        *("openai-requests.jsonl", "openai-responses.jsonl", "otel-genai.jsonl", "otel-jaeger.json"),
        *("otel-vercel.jsonl", "openinference-console.json", "langfuse-download.json", "langsmith-tree.json"),
    ],
)
def test_tokens_are_counted_once_and_schemas_kept(name):
    (trace,) = read_traces(DATA / "imports" / name)
    assert (trace.tokens_in, trace.tokens_out) == (40, 10)
    shape = {"type": "object", "properties": {"number": {"type": "integer"}}}
    assert trace.tool_schemas == {"find_order": {"description": "Look up an order.", "parameters": shape}}


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of utf-16": lambda text: gzip.compress(text.encode("utf-16")),
}


@every_sample
def test_however_it_was_saved_it_gives_the_same_run_and_id(sample, tmp_path):
    clean = list(read_traces(sample))
    for how, save in SAVED.items():
        folder = tmp_path / f"my exports é {how}"
        folder.mkdir()
        path = folder / (sample.name.upper() + ".GZ" * how.startswith("gzip"))
        path.write_bytes(save(sample.read_text("utf-8")))
        assert list(read_traces(str(path))) == list(read_traces(folder)) == clean, how


@every_sample
def test_the_extension_does_not_decide(sample, tmp_path):
    for name in ("log.json", "log.jsonl", "log.txt"):
        assert list(read_traces(shutil.copy(sample, tmp_path / name))) == list(read_traces(sample))


def test_a_named_format_reads_nothing_else():
    with pytest.raises(PepeError, match="not in the langsmith format"):
        list(read_traces(DATA / "imports" / "otel-genai.jsonl", "LangSmith"))


def test_an_unknown_format_lists_the_known_ones(tmp_path):
    (tmp_path / "orders.json").write_text('[{"order": 7}]')
    for read in (lambda: read_traces(SAMPLES[0], "zipkin"), lambda: list(read_traces(tmp_path))):
        with pytest.raises(PepeError, match=", ".join(names())):
            read()


def test_pepes_home_database_and_files_keep_their_ids(tmp_path):
    home = Path(shutil.copytree(DATA / "pepe_home", tmp_path / "home"))
    from_database = list(read_traces(home / "data" / "pepe.db"))
    assert from_database and from_database == list(read_traces(home)) == list(read_traces(tmp_path, "pepe"))
    legacy = {trace.id: trace.project for trace in read_traces(home / "legacy")}
    assert legacy == {
        "1781090000654321": "default",
        "1781000000123456": "harbor",
        "1774000000000777": "default",
    }
    assert {trace.agent for trace in read_traces(home, agent="other")} == {"other"}


def test_pepes_otlp_export_has_only_its_first_result_trusted():
    (trace,) = read_traces(DATA / "otlp-sample.json")
    assert (trace.agent, trace.source) == ("harbor/support", "api")
    assert trace.prompt == "Compare the return and shipping rules."
    assert trace.reply == "Returns run for 30 days; shipping to Lisbon takes 2."
    assert [(step.name, step.text) for step in trace.calls] == [
        ("read_file", "Returns: 30 days."),
        ("read_file", None),
        ("list_dir", None),
    ]


def test_an_array_with_a_long_record_on_each_line(tmp_path):
    rows = [json.dumps({"prompt": letter * 600_000, "reply": "b"}) for letter in "abc"]
    (tmp_path / "log.json").write_text("[" + ",\n".join(rows) + "]")
    assert [trace.prompt[0] for trace in read_traces(tmp_path / "log.json")] == ["a", "b", "c"]
