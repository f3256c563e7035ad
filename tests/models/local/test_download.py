import random
import time
from pathlib import Path

import pytest

pytest.importorskip("huggingface_hub")

SPEC = "acme/tiny/model.gguf"
MODEL = b"GGUF" + random.Random(0).randbytes(24_000_000)


def test_it_downloads_once_showing_size_and_progress(hub):
    hub.files["model.gguf"] = MODEL
    hub.env["TQDM_POSITION"] = "-1"  # the hub's switch for a progress bar without a terminal
    path, said = hub.fetch(SPEC)
    assert Path(path.strip()).read_bytes() == MODEL
    assert f"acme/tiny (24 MB) into {hub.cache}" in said
    assert "100%" in said

    hub.files.clear()
    assert hub.fetch(SPEC) == (path, "")


def test_a_damaged_download_is_not_kept(hub):
    hub.files["model.gguf"], hub.damage = b"GGUF and more", True
    assert "PepeError: model.gguf from acme/tiny arrived damaged" in hub.fetch(SPEC)[1]
    hub.damage = False
    assert Path(hub.fetch(SPEC)[0].strip()).read_bytes() == b"GGUF and more"


def test_a_missing_file_says_what_to_check(hub):
    assert "PepeError: Can't download acme/tiny: the hub answered 404" in hub.fetch(SPEC)[1]


def test_an_unusable_cache_folder_names_the_variable(hub):
    hub.cache.write_text("a file")
    assert "set PEPE_NB_CACHE" in hub.fetch(SPEC)[1]


def test_every_part_of_a_split_model_is_fetched(hub):
    hub.files = {"big-00001-of-00002.gguf": b"GGUF one", "big-00002-of-00002.gguf": b"GGUF two"}
    first = Path(hub.fetch("acme/tiny/big-00002-of-00002.gguf")[0].strip())
    assert first.name == "big-00001-of-00002.gguf"
    assert {path.name: path.read_bytes() for path in first.parent.glob("*.gguf")} == hub.files


def interrupt(hub):
    hub.files["model.gguf"], hub.stall_at = MODEL, 15_000_000
    child = hub.start(SPEC)
    deadline = time.monotonic() + 60
    while not any(part.stat().st_size for part in hub.cache.rglob("*.part")):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    child.kill()
    child.wait()
    hub.stall_at = None
    assert not list(hub.cache.rglob("*.gguf"))


@pytest.mark.slow
@pytest.mark.parametrize("ranges", [True, False])
def test_a_killed_download_is_finished_by_the_next(hub, ranges):
    interrupt(hub)
    hub.ranges = ranges
    assert Path(hub.fetch(SPEC)[0].strip()).read_bytes() == MODEL
    assert (hub.starts[-1] > 0) == ranges
    assert not list(hub.cache.rglob("*.part"))


@pytest.mark.slow
def test_a_file_that_changed_meanwhile_starts_again(hub):
    interrupt(hub)
    hub.files["model.gguf"] = MODEL[::-1]
    assert Path(hub.fetch(SPEC)[0].strip()).read_bytes() == MODEL[::-1]


@pytest.mark.slow
def test_two_processes_share_one_download(hub):
    hub.files["model.gguf"], hub.stall_at = MODEL, 1000
    first = hub.start(SPEC)
    assert hub.stalled.wait(60)
    second = hub.start(SPEC)
    assert "Waiting for another process" in second.stderr.readline()
    hub.go_on.set()
    (path,) = {child.communicate(timeout=60)[0].strip() for child in (first, second)}
    assert Path(path).read_bytes() == MODEL
    assert hub.starts == [0]
