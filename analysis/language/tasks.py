"""The category and difficulty of a first request, from the encoder as published."""

from collections.abc import Mapping, Sequence

import numpy as np

from analysis.language.denoise import edges, typed_text
from analysis.language.encoder import Encoder
from analysis.language.graph import WIDTH, Floats
from analysis.language.reading import CATEGORIES, TaskProfile

_EDGE_CHARACTERS = 1_000


def features(encoder: Encoder, requests: Sequence[str]) -> Floats:
    """A row for each request: its unit embedding, its length, and a constant."""
    texts = [typed_text(request) for request in requests]
    clipped = [edges(text, _EDGE_CHARACTERS) for text in texts]
    embeddings = encoder.encode(clipped, lambda states: _unit(states.mean(axis=0)))
    lengths = [np.log1p(min(len(text.encode()), 2_000)) / 4 for text in texts]
    return np.column_stack([embeddings, lengths, np.ones(len(texts))]).astype(np.float32)


def profiles(
    encoder: Encoder,
    weights: Mapping[str, Floats],
    requests: Sequence[str],
    categories: Mapping[str, Sequence[str]] | None,
) -> list[TaskProfile]:
    rows = features(encoder, requests)
    names = list(categories or CATEGORIES)
    scorer = _prototypes(encoder, weights, categories) if categories else weights["task.category"]
    return [
        TaskProfile(
            category=names[int((scorer @ row).argmax())],
            difficulty=round(float(np.clip(weights["task.difficulty"] @ row, 0, 1)), 4),
        )
        for row in rows
    ]


def _prototypes(
    encoder: Encoder, weights: Mapping[str, Floats], categories: Mapping[str, Sequence[str]]
) -> Floats:
    """Scores likeness to each category's name and examples, less what all requests share."""
    centre = weights["task.centre"]
    scorer = np.zeros((len(categories), WIDTH + 2), np.float32)
    for row, (name, examples) in zip(scorer, categories.items(), strict=True):
        texts = [name.replace("_", " "), *examples]
        direction = _unit((features(encoder, texts)[:, :WIDTH] - centre).mean(axis=0))
        row[:WIDTH], row[-1] = direction, -direction @ centre
    return scorer


def _unit(vector: Floats) -> Floats:
    return np.asarray(vector / np.linalg.norm(vector), np.float32)
