"""Inspect's `.eval` files: a zip archive with a header, and a JSON document for each sample."""

import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pepe_nb.errors import PepeError, require
from pepe_nb.importers import files
from pepe_nb.jsonio import parse_json

_ZSTANDARD = 93
_HEADERS = ("header.json", "_journal/start.json")  # the first is written only when the evaluation ends


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".eval" and not files.starts_as_json(path)


def read_samples(path: Path) -> Iterator[tuple[str, Any]]:
    """A log of one sample, for each."""
    try:
        with zipfile.ZipFile(path) as archive:
            newer = any(member.compress_type == _ZSTANDARD for member in archive.infolist())
        module = (
            require("backports.zstd.zipfile", "zstd") if newer and sys.version_info < (3, 14) else zipfile
        )
        with module.ZipFile(path) as archive:

            def read(name: str) -> Any:
                files.check_size(path, archive.getinfo(name).file_size)
                return parse_json(archive.read(name), f"{path}, {name}")

            names = dict.fromkeys(archive.namelist())  # a sample that was tried again is there twice
            task = read(next(name for name in _HEADERS if name in names))["eval"]
            for name in names:
                if name.startswith("samples/") and name.endswith(".json"):
                    yield f"{path}, {name}", {"eval": task, "samples": [read(name)]}
    except PepeError:
        raise
    except OSError as error:
        raise PepeError(f"Can't read {path}: {error.strerror or error}.") from None
    except Exception as error:  # each decompressor has errors of its own
        raise PepeError(f"{path} is not a whole Inspect log ({error!r}). Copy it again.") from None
