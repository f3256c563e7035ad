"""Getting a model's file into the cache: once, whole, and from where an earlier try stopped."""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from pepe_nb.errors import PepeError, require
from pepe_nb.models.local.catalog import HubFile, Named
from pepe_nb.text import shorten

_SOURCE_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_SPLIT = re.compile(r"(.+)-\d{5}-of-(\d{5})\.gguf")


def cache_folder() -> Path:
    if chosen := os.environ.get("PEPE_NB_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(require("platformdirs", "local").user_cache_dir("pepe_nb", appauthor=False))


def model_file(source: Named | HubFile | Path) -> Path:
    """The GGUF file of a model, downloaded and converted if this is its first use."""
    if isinstance(source, Path):
        return source
    try:
        return _converted(source) if isinstance(source, Named) else _downloaded(source)
    except OSError as error:
        raise PepeError(
            f"Can't keep the model in {cache_folder()}: {error.strerror or error}. "
            "Make room there, or set PEPE_NB_CACHE to another folder."
        ) from None


def _converted(model: Named) -> Path:
    target = cache_folder() / f"{model.name}-{model.revision[:8]}-{model.quantization}.gguf"
    if target.exists():
        return target
    require("gguf", "local")
    from pepe_nb.models.local.convert import convert

    with _lock(target):
        if not target.exists():
            originals = target.with_suffix(".source")
            _fetch(model.repo, model.revision, _SOURCE_FILES, originals)
            _say(f"Converting {model.name} to {model.quantization}, once.")
            draft = originals / "draft.gguf"
            convert(originals, draft, model.quantization)
            draft.replace(target)
            shutil.rmtree(originals)
    return target


def _downloaded(source: HubFile) -> Path:
    names = [source.filename]
    if split := _SPLIT.fullmatch(source.filename):
        names = [f"{split[1]}-{part + 1:05}-of-{split[2]}.gguf" for part in range(int(split[2]))] or names
    folder = cache_folder() / source.repo
    if not all((folder / name).exists() for name in names):
        with _lock(folder / names[0]):
            _fetch(source.repo, "main", tuple(names), folder)
    return folder / names[0]


@contextmanager
def _lock(target: Path) -> Iterator[None]:
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(f"{target}.lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        _say(f"Waiting for another process that is downloading {target.name}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _fetch(repo: str, revision: str, names: tuple[str, ...], folder: Path) -> None:
    hub = require("huggingface_hub", "local")
    urls = {
        name: hub.hf_hub_url(repo, name, revision=revision) for name in names if not (folder / name).exists()
    }
    if not urls:
        return
    with _hub_errors(repo):
        listed = {name: hub.get_hf_file_metadata(url) for name, url in urls.items()}
    size = sum(entry.size or 0 for entry in listed.values())
    shown = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
    _say(f"Downloading {repo} ({shown}) into {cache_folder()}, once.")
    for name, url in urls.items():
        _fetch_file(repo, url, listed[name], folder / name)


def _fetch_file(repo: str, url: str, listed: Any, target: Path) -> None:
    # hf_hub_download starts again from nothing after an interruption, so we keep the partial file ourselves.
    from huggingface_hub.file_download import http_get

    # Named after the content, so that the start of one version is never joined to the end of another.
    version = hashlib.sha256(str(listed.etag).encode()).hexdigest()[:12]
    partial = target.with_name(f"{target.name}.{version}.part")
    partial.parent.mkdir(parents=True, exist_ok=True)
    with partial.open("ab") as file, _hub_errors(repo):
        http_get(
            url,
            file,
            resume_size=file.tell(),
            headers=require("huggingface_hub.utils", "local").build_hf_headers(),
            expected_size=listed.size,
            displayed_filename=target.name,
        )
    # The hub's tag for a large file is its SHA-256.
    if re.fullmatch(r"[0-9a-f]{64}", listed.etag or ""):
        with partial.open("rb") as written:
            intact = hashlib.file_digest(written, "sha256").hexdigest() == listed.etag
        if not intact:
            partial.unlink()
            raise PepeError(f"{target.name} from {repo} arrived damaged, and was deleted. Try again.")
    partial.replace(target)


@contextmanager
def _hub_errors(repo: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client raises those of whichever HTTP library it is built on
        if isinstance(error, OSError) and error.errno:
            raise
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise PepeError(
                f"Can't download {repo}: the hub answered {status}. Check the repository and file names; "
                "for a private or gated model, set HF_TOKEN."
            ) from None
        raise PepeError(
            f"Can't download {repo}: {shorten(str(error) or type(error).__name__, 200).rstrip('.')}. "
            "Check the network and try again; the download goes on from where it stopped."
        ) from None


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
