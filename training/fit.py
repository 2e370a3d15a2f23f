"""The parts of the classifier that are linear, and need no torch."""

import random
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import optimize, sparse, special

from analysis.language import ngrams, tasks
from analysis.language.encoder import Encoder, Pretrained
from analysis.language.graph import WIDTH, Floats
from analysis.language.reactions import FLAG_SLICE, logits, model_input
from analysis.language.reading import CATEGORIES, Utterance
from training.examples import Example, Request, varied

_RIDGE = 0.5
_NGRAM_RIDGE = 0.05


def ngram_model(examples: Sequence[Example]) -> tuple[Floats, Floats]:
    """The table and the biases of a logistic regression for each flag."""
    examples = [*examples, *varied(examples, random.Random(1))]
    buckets = [ngrams.buckets(text) for text in _inputs(examples)]
    sizes = np.array([len(row) for row in buckets])
    features = sparse.csr_array(
        (np.repeat(sizes**-0.5, sizes), np.concatenate(buckets), np.append(0, sizes.cumsum())),
        (len(examples), ngrams.BUCKETS),
    )
    fitted = np.array([_regression(features, signs) for signs in _signs(examples).T], np.float32)
    return fitted[:, :-1].T, fitted[:, -1]


def _regression(features: sparse.csr_array, signs: Floats) -> Floats:
    def loss(point: Floats) -> tuple[float, Floats]:
        slopes, bias = point[:-1], point[-1]
        margins = signs * (features @ slopes + bias)
        errors = -signs * special.expit(-margins)
        value = np.logaddexp(0, -margins).sum() + _NGRAM_RIDGE / 2 * slopes @ slopes
        return value, np.append(features.T @ errors + _NGRAM_RIDGE * slopes, errors.sum())

    start = np.zeros(ngrams.BUCKETS + 1)
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60})
    return np.asarray(best.x, np.float32)


def blended(
    pretrained: Pretrained,
    tuned: Mapping[str, Floats],
    spelling: tuple[Floats, Floats],
    held: Sequence[Example],
) -> dict[str, Floats]:
    """Both models, each scaled so that their sum is calibrated (after Guo et al. 2017)."""
    table, bias = spelling
    inputs, signs = _inputs(held), _signs(held)
    encoded = Encoder(pretrained, tuned).encode(inputs, lambda states: logits(states, tuned))
    spelled = [ngrams.logits(text, table) + bias for text in inputs]
    margins = np.stack([np.array(encoded)[:, FLAG_SLICE] * signs, spelled * signs], axis=-1)
    best = optimize.minimize(lambda scales: np.logaddexp(0, -margins @ scales).mean(), [1, 0])
    tuned_scale, spelling_scale = best.x.tolist()
    head = {name: tuned[name].copy() for name in ("head.score", "head.bias")}
    for array in head.values():
        array[FLAG_SLICE] *= tuned_scale
    head["head.bias"][FLAG_SLICE] += bias * spelling_scale
    return {**tuned, **head, "ngrams": table * spelling_scale}


def _inputs(examples: Sequence[Example]) -> list[str]:
    return [model_input(Utterance(example.text, example.prev)) for example in examples]


def _signs(examples: Sequence[Example]) -> Floats:
    """For each flag, 1 or -1; 0, which moves no fit, where the corpus does not say."""
    return np.nan_to_num(2 * np.array([example.flags() for example in examples], np.float32) - 1)


def task_heads(pretrained: Pretrained, requests: Sequence[Request]) -> dict[str, Floats]:
    """Ridge regressions from a first request's features to its category and its difficulty."""
    rows = tasks.features(Encoder(pretrained), [request.text for request in requests])
    targets = [[*(r.category == name for name in CATEGORIES), r.difficulty] for r in requests]
    gram = rows.T @ rows + _RIDGE * np.eye(rows.shape[1])
    fitted = np.linalg.solve(gram, rows.T @ np.array(targets, float)).T.astype(np.float32)
    return {
        "task.category": fitted[:-1],
        "task.difficulty": fitted[-1],
        "task.centre": rows[:, :WIDTH].mean(axis=0),
    }
