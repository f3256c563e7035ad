"""Texts as vectors of length 1: by a sentence model, or by their words."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pepe_nb.curation.topic_text import words_in
from pepe_nb.errors import PepeError, describe, require
from pepe_nb.text import shorten

Vectors: TypeAlias = Any  # a row for each text: a NumPy array from a model, a sparse one from words

WORDS = "words"
DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_BATCH, _MOST_TOKENS = 32, 128


def default_embedding() -> str:
    return DEFAULT_MODEL if find_spec("onnxruntime") and find_spec("tokenizers") else WORDS


def unit(vectors: Vectors) -> Vectors:
    lengths = np.sqrt((vectors * vectors).sum(axis=1))
    return sparse.diags_array(1 / np.maximum(lengths, 1e-9), dtype=np.float32) @ vectors


class WordVectors:
    """TF-IDF of words and of their parts, so that "refund" is near "refunded". It learns from some texts.

    What those never had gets no column, but takes its share of a vector's length.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        distinct = sorted(set(texts))
        self._columns: tuple[dict[str, int], dict[str, int]] = {}, {}
        self._rarest = np.log(1 + len(distinct)) + 1
        self._rarities = [
            self._rarest - np.log1p((counts > 0).sum(axis=0)) for counts in _counts(distinct, *self._columns)
        ]

    def __call__(self, texts: Sequence[str]) -> Vectors:
        halves = []
        for counts, known in zip(_counts(texts, *map(dict, self._columns)), self._rarities, strict=True):
            rarities = np.append(known, np.full(counts.shape[1] - len(known), self._rarest))
            counts.data = ((1 + np.log(counts.data)) * rarities[counts.indices]).astype(np.float32)
            halves.append(unit(counts)[:, : len(known)])
        return sparse.hstack(halves, format="csr") * np.float32(0.5**0.5)


def _counts(texts: Sequence[str], words: dict[str, int], parts: dict[str, int]) -> list[Vectors]:
    """How often each text has each word, and each part of one. The columns are added to as they are met."""
    uses = _counted(map(words_in, texts), words)
    return [uses, uses @ _counted(map(_parts, words), parts)]


def _parts(word: str) -> list[str]:
    padded = f" {word[:30]} "
    return [padded[at : at + size] for size in (3, 4, 5) for at in range(len(padded) - size + 1)]


def _counted(rows: Iterable[list[str]], columns: dict[str, int]) -> Vectors:
    indices: list[int] = []
    counts: list[int] = []
    ends = [0]
    for row in rows:
        found = Counter(columns.setdefault(item, len(columns)) for item in row)
        indices += found
        counts += found.values()
        ends.append(len(indices))
    return sparse.csr_array((counts, indices, ends), shape=(len(ends) - 1, len(columns)), dtype=np.float32)


class SentenceModel:
    """A sentence model in ONNX form, from a folder or the Hugging Face Hub."""

    def __init__(self, name: str) -> None:
        runtime, tokenizers = require("onnxruntime", "topics"), require("tokenizers", "topics")
        runtime.disable_telemetry_events()
        self._name, options = name, runtime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it starves a busy machine
        try:
            weights, vocabulary, pooling = _model_files(name)
            self._session = runtime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
            self._tokenizer = tokenizers.Tokenizer.from_file(str(vocabulary)).compile()
            self._by_first_token = pooling and json.loads(pooling.read_bytes()).get("pooling_mode_cls_token")
        except Exception as error:  # the three libraries share no base class for theirs
            raise self._failure(error) from error
        self._limits = {"padding": tokenizers.Padding(), "truncation": tokenizers.Truncation(_MOST_TOKENS)}

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        distinct = sorted(set(texts), key=lambda text: (len(text), text))  # a batch is padded to its longest
        try:
            batches = [self._batch(distinct[at : at + _BATCH]) for at in range(0, len(distinct), _BATCH)]
        except Exception as error:
            raise self._failure(error) from error
        rows = {text: row for row, text in enumerate(distinct)}
        vectors: NDArray[np.float32] = unit(np.concatenate(batches))[[rows[text] for text in texts]]
        return vectors

    def _batch(self, texts: list[str]) -> Vectors:
        encoded = self._tokenizer.encode_batch(texts, **self._limits)
        ids = np.array([each.ids for each in encoded], np.int64)
        mask = np.array([each.attention_mask for each in encoded], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(
            None, {each.name: inputs[each.name] for each in self._session.get_inputs()}
        )[0]
        if states.ndim == 2:  # the model has pooled them itself
            return states
        return (
            states[:, 0] if self._by_first_token else np.einsum("tpd,tp->td", states, mask.astype(np.float32))
        )

    def _failure(self, error: Exception) -> PepeError:
        return PepeError(
            f"Can't use the sentence model {self._name}: {shorten(describe(error), 300)} "
            "Check its name and the connection, or name a folder that holds it. To group by words alone, "
            f'with no model, call ws.topics(embedding="{WORDS}"), or pepe-nb topics --embedding {WORDS}.'
        )


@lru_cache(maxsize=1)
def sentence_model(name: str) -> SentenceModel:
    return SentenceModel(name)


def _model_files(name: str) -> tuple[Path, Path, Path | None]:
    """The weights, the tokenizer and, if there is one, the file that says how to pool."""
    folder = Path(name) if Path(name).is_absolute() else _downloaded(name)
    weights, pooling = _weights_in(folder), folder / "1_Pooling" / "config.json"
    if not weights:
        raise PepeError(f"It needs tokenizer.json and weights in ONNX form, such as {_WEIGHTS[1]}.")
    return weights, folder / "tokenizer.json", pooling if pooling.is_file() else None


def _weights_in(folder: Path) -> Path | None:
    found = (folder / name for name in _WEIGHTS if (folder / name).is_file())
    return next(found, None) if (folder / "tokenizer.json").is_file() else None


def _downloaded(repo: str) -> Path:
    """The copy that is here already, so that stored vectors stay comparable and no connection is needed."""
    hub = require("huggingface_hub", "topics")
    kept = hub.try_to_load_from_cache(repo, "tokenizer.json")
    if isinstance(kept, str) and _weights_in(Path(kept).parent):
        return Path(kept).parent
    offered = hub.list_repo_files(repo)
    weights = [name for name in _WEIGHTS if name in offered][:1]
    wanted = [*weights, *(f"{name}_data" for name in weights), "tokenizer.json", "1_Pooling/config.json"]
    return Path(hub.snapshot_download(repo, allow_patterns=wanted))
