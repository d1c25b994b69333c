"""Sentence embeddings from an ONNX model, by its name on Hugging Face or from a folder."""

import hashlib
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from habitus.memory.recall.corpus import Vectors
from habitus.memory.recall.geometry import quantised
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.ids import derive

_FILES = ("tokenizer.json", "onnx/model.onnx")
_MOST_TOKENS, _REMEMBERED = 256, 10_000


@cache
def load(name: str | None) -> "Embedder | None":
    return None if name is None else Embedder(name)


def describe(name: str) -> tuple[str, int]:
    """The model's id, and how many dimensions it gives."""
    embed = load(name)
    assert embed is not None
    return embed.id, embed([""]).shape[1]


def encode(name: str, texts: Sequence[str]) -> list[bytes]:
    """As vectors are stored."""
    embed = load(name)
    assert embed is not None
    return [vector.tobytes() for vector in quantised(embed(texts))]


class Embedder:
    """Its `id` comes from its files, so it is the same by any name, and changes with them."""

    def __init__(self, name: str) -> None:
        try:
            import onnxruntime
            from tokenizers import Tokenizer, Truncation

            tokenizer, model = _find(name)
        except ImportError:
            raise HabitusError("HABITUS_EMBEDDING_MODEL needs `habitus[embeddings]`") from None
        self.id = derive(_digest(tokenizer), _digest(model))[:16]
        described = Tokenizer.from_file(tokenizer)
        described.padding, described.truncation = None, Truncation(max_length=_MOST_TOKENS)
        self._tokenizer = described.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]
        self._cached = lru_cache(_REMEMBERED)(self._one)

    def __call__(self, texts: Sequence[str]) -> Vectors:
        return np.array(
            [self._cached(text[: 20 * _MOST_TOKENS]) for text in texts], dtype=np.float32
        )

    def _one(self, text: str) -> Vectors:
        """On a CPU, padding costs a batch about what batching saves."""
        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        inputs = {name: known.get(name, np.zeros_like(ids)) for name in self._inputs}
        vector = self._session.run(None, inputs)[0][0].mean(axis=0)
        return np.asarray(vector / (np.linalg.norm(vector) or 1))


def _digest(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _find(name: str) -> list[str]:
    if (folder := Path(name).expanduser()).is_dir():
        if missing := [file for file in _FILES if not (folder / file).is_file()]:
            raise HabitusError(f"HABITUS_EMBEDDING_MODEL: {folder} lacks {' and '.join(missing)}")
        return [str(folder / file) for file in _FILES]
    from huggingface_hub import hf_hub_download

    try:
        return [hf_hub_download(name, file) for file in _FILES]
    except Exception as error:  # the hub's client raises those of three libraries
        cause = str(error).strip().partition("\n")[0]
        raise Unavailable(f"HABITUS_EMBEDDING_MODEL: cannot fetch {name}: {cause}") from None
