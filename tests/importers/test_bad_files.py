"""Damaged, oversized and generated input ends in runs or in a PepeError."""

import gzip
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from pepe_nb import limits
from pepe_nb.errors import PepeError
from pepe_nb.importers.reader import read_traces
from pepe_nb.traces.trace import Trace

DATA = Path(__file__).parents[1] / "data"
SAMPLES = [
    *sorted((DATA / "imports").iterdir()),
    DATA / "otlp-sample.json",
    DATA / "pepe_home/legacy/data/traces/harbor/1781000000123456.json",
]
RUN = b'{"prompt": "a", "reply": "b"}\n'


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'[\n {"prompt": "a", "reply": "b"},\n]', r"line \d, column \d+: a trailing comma"),
        (b'{\n // Monday\n "messages": []}', "line 2, column 2: a comment"),
        ("{\n “messages”: []}".encode(), "smart quotes"),
        (b'{"prompt": "a", "prompt": "b"}', '"prompt" is repeated'),
        (b'{"prompt": "S\xe3o", "reply": "b"}', "Save the file as UTF-8"),
        (b"[" * 201 + b"]" * 201, "nested deeper than the limit of 200"),
        (b"[" * 100_000, "nested deeper than the limit of 200"),
        (gzip.compress(RUN * 50)[:-12], "damaged or unfinished gzip"),
        (b"SQLite format 3\0" + bytes(200), "Can't read Pepe's traces"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_message_gives_the_cause(tmp_path, content, cause):
    (tmp_path / "log.json").write_bytes(content)
    with pytest.raises(PepeError, match=cause):
        list(read_traces(tmp_path / "log.json"))


def test_every_line_before_the_damage_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TRACE_DOCUMENT_BYTES", 300_000)
    lines = [json.dumps({"prompt": f"{n} " + "a" * 9000, "reply": "b"}) + "\n" for n in range(70)]
    (tmp_path / "log.jsonl").write_text("".join(lines) + "x" * 600_000)
    read = []
    with pytest.raises(PepeError, match="over the limit"):
        read.extend(read_traces(tmp_path / "log.jsonl"))
    assert [trace.prompt.split()[0] for trace in read] == list(map(str, range(70)))


def test_the_unpacked_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", limits.MB)
    (tmp_path / "log.jsonl.gz").write_bytes(gzip.compress(RUN.replace(b"a", b"a" * 2000) * 1000))
    with pytest.raises(PepeError, match="unpacks to more than the limit of 1 MB"):
        list(read_traces(tmp_path / "log.jsonl.gz"))


def test_json_lines_is_streamed(tmp_path):
    (tmp_path / "log.jsonl.gz").write_bytes(gzip.compress(RUN * 100_000)[:-12])
    assert next(read_traces(tmp_path / "log.jsonl.gz")).prompt == "a"  # long before the damage at the end


CAPPED = """
import resource, sys
from pepe_nb.errors import PepeError
from pepe_nb.importers.reader import read_traces
resource.setrlimit(resource.RLIMIT_AS, (450 * 2**20,) * 2)
try:
    list(read_traces(sys.argv[1]))
except PepeError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
@pytest.mark.parametrize(
    ("name", "start", "filler", "cause"),
    [
        ("line.jsonl.gz", RUN, b"a", "over the limit of 256 MB"),
        ("blank.jsonl.gz", RUN, b"\n", "over the limit of 256 MB"),
        ("document.json.gz", b"[\n", b'"' + b"a" * 500 + b'",\n', "over the limit of 256 MB"),
        ("junk.jsonl.gz", b"", b"{}\n", "Gave up"),
        ("empty.jsonl.gz", RUN, b'{"batches":[]}\n', "same few short lines"),
        ("cells.csv.gz", b"prompt,reply\n", b",\n", "over the limit of 256 MB"),
    ],
    ids=["line", "blank", "document", "junk", "empty records", "empty rows"],
)
def test_a_gzip_bomb_is_refused_under_a_memory_cap(tmp_path, name, start, filler, cause):
    megabyte = gzip.compress(filler * (limits.MB // len(filler)))
    (tmp_path / name).write_bytes(gzip.compress(start) + megabyte * 4000)
    done = subprocess.run([sys.executable, "-c", CAPPED, tmp_path / name], capture_output=True, text=True)
    assert cause in done.stdout, done.stderr


ODD = [
    *(None, True, 0, -1, 1.5, 10**400, float("nan"), float("inf"), "", "\ud800\0", "{", "[]", '"x"', "²"),
    *("0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-14:00", "user", "tool", [], [[]], [None], {}),
]


def mutated(value, rng, pool):
    """A copy with a few values replaced, dropped or wrapped, also inside JSON held in strings."""
    if rng.random() < 0.03:
        return rng.choice([rng.choice(ODD), rng.choice(ODD), rng.choice(pool), [value], json.dumps(value)])
    pool.append(value)
    if isinstance(value, dict):
        return {key: mutated(item, rng, pool) for key, item in value.items() if rng.random() > 0.02}
    if isinstance(value, list):
        return [mutated(item, rng, pool) for item in value]
    if isinstance(value, str) and value.startswith(('{"', "[{")) and value.endswith(("}", "]")):
        return json.dumps(mutated(json.loads(value), rng, pool))
    return value


def generated(sample, rng):
    data = sample.read_bytes()
    if rng.random() < 0.15:
        data = bytearray(rng.choice([data, gzip.compress(data, mtime=0), data.decode().encode("utf-16")]))
        for _ in range(3):
            data[rng.randrange(len(data))] = rng.randrange(256)
        return data[: rng.choice([len(data), rng.randrange(len(data))])]
    documents = (
        data.splitlines() if sample.suffix == ".jsonl" else data.replace(b"\n}\n{", b"}\0{").split(b"\0")
    )
    return "\n".join(json.dumps(mutated(json.loads(text), rng, [None])) for text in documents).encode()


@pytest.mark.filterwarnings("ignore::pepe_nb.notes.PepeWarning")
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_generated_input_raises_nothing_but_pepe_error(sample, tmp_path):
    rng, path, runs = random.Random(sample.name), tmp_path / "generated.jsonl", 0
    for _ in range(60):
        path.write_bytes(generated(sample, rng))
        try:
            traces = list(read_traces(path))
        except PepeError:
            continue
        runs += len(traces)
        for trace in traces:  # whatever comes out can be stored
            assert Trace.from_dict(json.loads(json.dumps(trace.to_dict()))).tools == trace.tools
            assert all(isinstance(step.text, str | None) for step in trace.steps)
    assert runs > 10
