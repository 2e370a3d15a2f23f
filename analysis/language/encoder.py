"""Runs the pretrained multilingual encoder on the CPU, through ONNX Runtime."""

import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

from analysis.language.graph import PUBLISHED_LAYERS, TUNED_LAYERS, Floats, build_graph
from analysis.language.pretrained import TOKENIZER, WEIGHTS, EncoderUnavailable

WORDS = "embeddings.word_embeddings.weight"
POSITIONS = "embeddings.position_embeddings.weight"
SEGMENTS = "embeddings.token_type_embeddings.weight"

# A longer message keeps its start and its end, which is where people give their verdict.
FIRST_TOKENS = 64
LAST_TOKENS = 24

_POSITIONS_CRC = 3466160587
_MOST_THREADS = 8


class Pretrained:
    """The published tokenizer and weights."""

    def __init__(self, folder: Path) -> None:
        try:
            self._file: Any = safe_open(folder / WEIGHTS, "numpy")
            expected = zlib.crc32(self.tensor(POSITIONS).tobytes()) == _POSITIONS_CRC
        except (OSError, SafetensorError, TypeError) as error:
            raise EncoderUnavailable(f"cannot read {folder / WEIGHTS} ({error})") from None
        if not expected:
            raise EncoderUnavailable(f"{folder / WEIGHTS} holds another model")
        try:
            self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        except Exception as error:  # tokenizers raises nothing narrower
            raise EncoderUnavailable(f"cannot read {folder / TOKENIZER} ({error})") from None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        if self.tokens("it works") != [0, 442, 43240, 2]:
            raise EncoderUnavailable(f"{folder / TOKENIZER} belongs to another model")

    def tokens(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text).ids
        if len(ids) > FIRST_TOKENS + LAST_TOKENS:
            return ids[:FIRST_TOKENS] + ids[-LAST_TOKENS:]
        return ids

    def tensor(self, name: str) -> Floats:
        return np.asarray(self._file.get_tensor(name), np.float32)

    def layers(self) -> dict[str, Floats]:
        names = self._file.keys()
        return {name: self.tensor(name) for name in names if name != WORDS}

    def words(self, tokens: Sequence[int]) -> Floats:
        """Reads only the rows needed: the whole table is four fifths of the file."""
        table = self._file.get_slice(WORDS)
        return np.concatenate([table[token : token + 1] for token in tokens])


class Encoder:
    """Turns texts into token states, with an optional low-rank delta on the published weights."""

    def __init__(self, pretrained: Pretrained, delta: Mapping[str, Floats] | None = None) -> None:
        weights = pretrained.layers()
        delta = delta or {}
        for matrix in (name.removesuffix(".up") for name in delta if name.endswith(".up")):
            weights[f"{matrix}.weight"] += delta[f"{matrix}.up"] @ delta[f"{matrix}.down"]
        graph = build_graph(weights, TUNED_LAYERS if delta else PUBLISHED_LAYERS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            graph, options, providers=["CPUExecutionProvider"]
        )
        self._pretrained = pretrained
        self._positions = weights[POSITIONS] + weights[SEGMENTS][0]

    def encode(self, texts: Sequence[str], pool: Callable[[Floats], Floats]) -> list[Floats]:
        """`pool` of each text's states. Each distinct text runs once, and alone.

        Activations are quantised over a whole run, so batching would let one message change
        another's result. Messages run side by side on threads instead.
        """
        distinct = list(dict.fromkeys(texts))
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads:
            pooled = threads.map(lambda text: pool(self._states(text)), distinct)
            by_text = dict(zip(distinct, pooled, strict=True))
        return [by_text[text] for text in texts]

    def _states(self, text: str) -> Floats:
        tokens = self._pretrained.tokens(text)
        embeddings = self._pretrained.words(tokens) + self._positions[: len(tokens)]
        states: Floats = self._session.run(None, {"embeddings": embeddings[None]})[0][0]
        return states
