"""What may follow `local:`: a name that we know, a GGUF file, or a GGUF file on the Hugging Face hub."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from pepe_nb.errors import PepeError, closest


@dataclass(frozen=True)
class Named:
    """A model published as safetensors, which we convert. The revision is pinned so that runs repeat."""

    name: str
    repo: str
    revision: str
    quantization: str


@dataclass(frozen=True)
class HubFile:
    repo: str
    filename: str


NAMED = {
    model.name: model
    for model in (
        Named(
            "smollm2-1.7b",
            "HuggingFaceTB/SmolLM2-1.7B-Instruct",
            "31b70e2e869a7173562077fd711b654946d38674",
            "Q4_0",
        ),
        Named(
            "smollm2-360m",
            "HuggingFaceTB/SmolLM2-360M-Instruct",
            "a10cc1512eabd3dde888204e902eca88bddb4951",
            "Q8_0",
        ),
    )
}

# No part may start with a dot, so the name is also a safe path inside the cache.
_HUB_FILE = re.compile(r"(\w[\w.-]*/\w[\w.-]*)/((?:\w[\w.+-]*/)*\w[\w.+-]*\.gguf)", re.IGNORECASE)


def resolve(spec: str) -> Named | HubFile | Path:
    """It uses no network."""
    if named := NAMED.get(spec.lower()):
        return named
    path = Path(os.path.expanduser(spec))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        return _gguf_file(path)
    if found := _HUB_FILE.fullmatch(spec):
        return HubFile(found[1], found[2])
    if spec.lower().endswith(".gguf"):
        raise PepeError(
            f"There is no model file at {path.absolute()}. "
            "Check the path, or name a hub file as local:OWNER/REPO/FILE.gguf."
        )
    guess = closest(spec, NAMED)
    raise PepeError(
        f"Unknown local model {spec!r}. {f'Did you mean {guess!r}? ' if guess else ''}"
        f"Use local:{', local:'.join(NAMED)}, local:PATH.gguf or local:OWNER/REPO/FILE.gguf."
    )


def _gguf_file(path: Path) -> Path:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise PepeError(f"Can't read {path}: {error.strerror}.") from None
    if magic != b"GGUF":
        raise PepeError(
            f"{path} is not a GGUF model. If it is a Git LFS pointer or a web page, download the real file."
        )
    # Not resolved: llama.cpp finds the other parts of a split model beside the name, which may be a link.
    return path.absolute()
