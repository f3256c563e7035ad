"""Streaming the JSON values out of a file, within the size limits."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from types import ModuleType
from typing import Any

from jiter import from_json

from pepe_nb import limits
from pepe_nb.errors import PepeError, require
from pepe_nb.importers.base import in_runs
from pepe_nb.jsonio import parse_json, try_json

_LINE_SUFFIXES = (".jsonl", ".ndjson", ".jsonlines")
_CHUNK_CHARS = 256 * 1024
# No log packs this tightly: each of its lines has something new in it, or at least some length.
_MANY_LINES, _LINES_PER_BYTE = 200_000, 10
_JSON_START = re.compile(rb"\s*(\{|\[\s*[{\[\]])")
_FIRST_LINE = re.compile(rb"\S.*")
# Indented documents in a row, as a console exporter prints them. One valid document never holds this.
_NEXT_DOCUMENT = re.compile(rb"\n}\s*\n(?={)")


def is_json_name(path: Path) -> bool:
    return _plain_name(path).endswith((".json", ".traj", *_LINE_SUFFIXES))


def is_database(path: Path) -> bool:
    try:
        if not path.is_file():  # looking would use up the start of a pipe
            return False
        with path.open("rb") as file:
            return file.read(16) == b"SQLite format 3\0"
    except OSError:
        return False


def read_values(
    path: Path, advance: Callable[[int], None] = lambda position: None
) -> Iterator[list[tuple[str, Any]]]:
    """The file's JSON documents or lines in runs, each with its place.

    A `PepeError` stands for one that doesn't parse, and `advance` is told how many bytes have been read.
    """
    name = str(path)
    for run in in_runs(_documents_in(path, advance), lambda document: len(document[1])):
        yield [(f"{name}, line {line}", _parsed(data, name, line)) for line, data in run]


def _documents_in(path: Path, advance: Callable[[int], None]) -> Iterator[tuple[int, bytes]]:
    with _opened(path) as file:
        yield from _documents(path, _chunks(path, file, advance))


def _parsed(data: bytes, name: str, line: int) -> Any:
    try:
        if not data.startswith(b"[["):  # it allows one more level of empty lists than our limit
            return from_json(data, catch_duplicate_keys=True, cache_mode="keys")
    except ValueError:
        pass
    try:  # this is slower, but names the cause, and takes the lone surrogates that logs have
        return parse_json(data, name, first_line=line)
    except PepeError as error:
        return error if line == 1 or ", line " in str(error) else PepeError(f"line {line} of {error}")


def starts_as_json(path: Path) -> bool:
    """Whether a file is JSON whatever its name says. A pipe can't be looked at, and is taken to be."""
    if not path.is_file():
        return True
    with _opened(path) as file:
        return bool(_JSON_START.match(next(_chunks(path, file), b"")))


@contextmanager
def _opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except UnicodeError:
        raise PepeError(f"{path} is not UTF-8 or UTF-16 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise PepeError(f"Can't read {path}: {error.strerror}.") from None
    except MemoryError:
        raise PepeError(f"{path} does not fit in memory. Save it as JSON Lines, one record a line.") from None


def _plain_name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz").removesuffix(".zst")


def zstd_module(part: str = "") -> ModuleType:
    """Python has Zstandard from 3.14."""
    if sys.version_info >= (3, 14):
        return import_module(part or "compression.zstd")
    return require(f"backports.zstd.{part}".rstrip("."), "zstd")


def _chunks(
    path: Path, file: io.BufferedReader, advance: Callable[[int], None] = lambda position: None
) -> Iterator[bytes]:
    """The file's text as UTF-8. Bytes that are not valid pass through, to fail on their own line."""
    stream: Any = file
    damaged: Any = (EOFError, zlib.error, gzip.BadGzipFile)
    if file.peek(2).startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=file)
    elif file.peek(4).startswith(b"\x28\xb5\x2f\xfd"):
        stream, damaged = zstd_module().ZstdFile(file), (EOFError, zstd_module().ZstdError)
    try:
        yield from _decoded(path, file, stream, advance)
    except damaged as error:
        kind = "gzip" if isinstance(stream, gzip.GzipFile) else "Zstandard"
        raise PepeError(f"{path} is a damaged or unfinished {kind} file ({error}). Copy it again.") from None


def _decoded(
    path: Path, file: io.BufferedReader, stream: Any, advance: Callable[[int], None]
) -> Iterator[bytes]:
    size = lines = 0
    with io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), "surrogateescape") as text:
        while chunk := text.read(_CHUNK_CHARS).encode(errors="surrogateescape"):
            size += len(chunk)
            if stream is not file and size > limits.UNPACKED_BYTES:
                raise PepeError(
                    f"{path} unpacks to more than the limit of {limits.UNPACKED_BYTES // limits.MB:,} MB. "
                    "Split it, or unpack it yourself."
                )
            position = file.tell() if file.seekable() else size
            lines += 0 if stream is file else chunk.strip().count(b"\n")
            if lines > max(_MANY_LINES, _LINES_PER_BYTE * position):
                raise PepeError(
                    f"Gave up on {path}, which unpacks to the same few short lines over and over. "
                    "If it does hold traces, unpack it yourself."
                )
            advance(position)
            yield chunk


def _documents(path: Path, chunks: Iterator[bytes]) -> Iterator[tuple[int, bytes]]:
    blocks = _blocks(path, chunks)
    head = list(islice(blocks, 2))
    opening = _FIRST_LINE.search(head[0] if head else b"")
    if opening is None or (len(head) == 1 and opening.end() >= len(head[0]) - 1):
        return _lines(chain(head, blocks))  # one line, which may be huge: don't parse it twice
    named_lines = _plain_name(path).endswith(_LINE_SUFFIXES) and opening[0].strip() not in (b"{", b"[")
    whole = chain(head, blocks)
    if named_lines or try_json(opening[0]) is not None:
        return _lines(whole)
    return _indented(_joined(path, whole))


def _blocks(path: Path, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Runs of whole lines. Blank space counts towards the line after it, so a file of it is soon refused."""
    held: list[bytes] = []
    size, blank = 0, True
    for chunk in chunks:
        lines, newline, rest = chunk.rpartition(b"\n")
        if newline and not (blank and not lines.strip()):
            block = b"".join([*held, lines, newline])
            held, size, blank, chunk = [], 0, True, rest
            yield block
        held.append(chunk)
        size, blank = size + len(chunk), blank and not chunk.strip()
        check_size(path, size)
    if not blank:
        held = [b"".join(held)]
        yield held.pop()


def _lines(blocks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    number = 0
    for block in blocks:
        for line in io.BytesIO(block):
            number += 1
            if not line.isspace():
                yield number, line.rstrip()


def _joined(path: Path, blocks: Iterable[bytes]) -> bytes:
    whole = io.BytesIO()
    for block in blocks:
        check_size(path, whole.tell() + len(block))
        whole.write(block)
    return whole.getvalue()


def _indented(data: bytes) -> Iterator[tuple[int, bytes]]:
    start, line = 0, 1
    for end in chain((found.end() for found in _NEXT_DOCUMENT.finditer(data)), [len(data)]):
        yield line, data[start:end]
        start, line = end, line + data.count(b"\n", start, end)


def check_size(path: Path, size: int) -> None:
    if size > limits.TRACE_DOCUMENT_BYTES:
        raise PepeError(
            f"{path} holds a document or line over the limit of "
            f"{limits.TRACE_DOCUMENT_BYTES // limits.MB} MB. Split it, or save it as JSON Lines."
        )
