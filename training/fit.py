"""The parts of the classifier that are linear, and need no torch."""

import random
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage, optimize, sparse, special

from analysis.language import ngrams, tasks
from analysis.language.encoder import Encoder, Pretrained
from analysis.language.graph import WIDTH, Floats
from analysis.language.reactions import FLAG_SLICE, FLAGS
from analysis.language.reading import CATEGORIES
from training.examples import Example, Request
from training.variation import varied

_RIDGE = 0.5
_NGRAM_RIDGE = 0.1
_WRITTEN_WEIGHT = 0.3
# Keeps a rare label's blend near the tuned model alone.
_BLEND_RIDGE = 2.0
_THRESHOLDS = np.linspace(-2.5, 1.5, 41)
_MOST_NEUTRAL_FLAGGED = 0.07


class Spelling:
    """A logistic regression on hashed n-grams, for each flag."""

    def __init__(self, real: Sequence[Example], written: Sequence[Example]) -> None:
        self._examples = [*real, *varied(written, random.Random(1))]
        buckets = [ngrams.buckets(example.model_input) for example in self._examples]
        sizes = np.array([len(row) for row in buckets])
        self._features = sparse.csr_array(
            (np.repeat(sizes**-0.5, sizes), np.concatenate(buckets), np.append(0, sizes.cumsum())),
            (len(sizes), ngrams.BUCKETS),
            np.float32,
        )

    def fit(self, without: Sequence[Example]) -> Floats:
        """The table, and in a last row the biases, from all but the owners of those messages."""
        owners = {example.owner for example in without}
        rows = [row for row, example in enumerate(self._examples) if example.owner not in owners]
        examples, features = [self._examples[row] for row in rows], self._features[rows]
        signs = _signs(examples)
        trust = np.array([[1 if e.owner or e.family else _WRITTEN_WEIGHT] for e in examples])
        weights = (trust * np.abs(signs)).astype(np.float32)

        def loss(point: Floats) -> tuple[float, Floats]:
            table = point.reshape(-1, len(FLAGS)).astype(np.float32)
            slopes = table[:-1]
            margins = signs * (features @ slopes + table[-1])
            errors = -weights * signs * special.expit(-margins)
            value = (weights * np.logaddexp(0, -margins)).sum(dtype=float)
            slope = np.vstack([features.T @ errors + _NGRAM_RIDGE * slopes, errors.sum(axis=0)])
            return value + _NGRAM_RIDGE / 2 * (slopes**2).sum(dtype=float), slope.ravel()

        start = np.zeros((ngrams.BUCKETS + 1) * len(FLAGS))
        options = {"maxiter": 60, "maxcor": 5}
        best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
        return np.asarray(best.x.reshape(-1, len(FLAGS)), np.float32)


def spelled(examples: Sequence[Example], table: Floats) -> Floats:
    return np.array([ngrams.logits(e.model_input, table) + table[-1] for e in examples])


def blend(examples: Sequence[Example], tuned: Floats, spelling: Floats) -> Floats:
    """Three rows: each model's scale and a shift, so that their sum is calibrated (Platt 1999).

    The logits must come from models that never saw these examples.
    """
    follow_ups = np.array([[not example.first] for example in examples])
    signs = _signs(examples)
    # First requests teach what a new task looks like, but are no sample of follow-ups.
    signs[:, [FLAGS.index("new_task")]] *= follow_ups
    terms = np.stack([tuned[:, FLAG_SLICE], spelling, np.ones_like(spelling)], axis=-1)
    alone = np.array([1.0, 0, 0])

    def loss(scales: Floats, margins: Floats) -> float:
        shrinkage = _BLEND_RIDGE * ((scales - alone) ** 2).sum()
        return float(np.logaddexp(0, -margins @ scales).sum() + shrinkage)

    by_flag = (terms * signs[:, :, None]).transpose(1, 0, 2).astype(float)
    return np.array([optimize.minimize(loss, alone, (m,)).x for m in by_flag], np.float32).T


def blended(tuned: Mapping[str, Floats], table: Floats, scales: Floats) -> dict[str, Floats]:
    """The weights whose plain sum is that blend."""
    score, bias = tuned["head.score"].copy(), tuned["head.bias"].copy()
    score[FLAG_SLICE] *= scales[0, :, None]
    bias[FLAG_SLICE] = bias[FLAG_SLICE] * scales[0] + table[-1] * scales[1] + scales[2]
    return {**tuned, "head.score": score, "head.bias": bias, "ngrams": table[:-1] * scales[1]}


def thresholds(examples: Sequence[Example], scores: Floats) -> Floats:
    """The logit of best F1 for each flag, and for `negative` within the limit on false alarms."""
    sure = [not (example.first or example.unsure) for example in examples]
    truth = _signs(examples)[sure] > 0
    found = scores[sure][None, :, FLAG_SLICE] >= _THRESHOLDS[:, None, None]
    f1 = 2 * (found & truth).sum(axis=1) / np.maximum(found.sum(axis=1) + truth.sum(axis=0), 1)
    # The peak of a jagged curve is partly luck.
    f1 = ndimage.uniform_filter1d(f1, 7, axis=0)
    positive, negative = FLAGS.index("positive"), FLAGS.index("negative")
    neutral = found[:, ~truth[:, positive] & ~truth[:, negative]]
    flagged = neutral[:, :, negative] | neutral[f1[:, positive].argmax(), :, positive]
    f1[flagged.mean(axis=1) > _MOST_NEUTRAL_FLAGGED, negative] = 0
    return np.asarray(_THRESHOLDS[f1.argmax(axis=0)], np.float32)


def _signs(examples: Sequence[Example]) -> Floats:
    """For each flag, 1 or -1; 0, which moves no fit, where the labels do not say."""
    return np.nan_to_num(2 * np.array([example.flags() for example in examples], np.float32) - 1)


def task_heads(pretrained: Pretrained, requests: Sequence[Request]) -> dict[str, Floats]:
    """Ridge regressions from a first request's features to its category and its difficulty."""
    rows = tasks.features(Encoder(pretrained), [request.text for request in requests])
    categories = np.array([[r.category == name for name in CATEGORIES] for r in requests], float)
    difficulties = np.array([request.difficulty for request in requests], float)
    rated = np.isfinite(difficulties)
    return {
        "task.category": _ridge(rows, categories).T,
        "task.difficulty": _ridge(rows[rated], difficulties[rated]),
        "task.centre": rows[rated, :WIDTH].mean(axis=0),
    }


def _ridge(rows: Floats, targets: Floats) -> Floats:
    gram = rows.T @ rows + _RIDGE * np.eye(rows.shape[1])
    return np.asarray(np.linalg.solve(gram, rows.T @ targets), np.float32)
