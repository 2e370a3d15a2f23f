"""The parts of the classifier that are fitted in closed form or by a line search."""

from collections.abc import Mapping, Sequence

import numpy as np

from analysis.language import tasks
from analysis.language.classifier import Classifier
from analysis.language.encoder import Encoder, Pretrained
from analysis.language.feedback import FLAG_SLICE, model_input
from analysis.language.graph import WIDTH, Floats
from analysis.language.reading import CATEGORIES, Utterance
from training.examples import Example, Request

_RIDGE = 0.5


def calibrated(
    pretrained: Pretrained, weights: Mapping[str, Floats], held: Sequence[Example]
) -> dict[str, Floats]:
    """Temperature scaling (Guo et al. 2017), which moves probabilities but no threshold."""
    inputs = [model_input(Utterance(example.text, example.prev)) for example in held]
    logits = np.array(Classifier(pretrained, weights).logits(inputs))[:, FLAG_SLICE]
    signs = 2 * np.array([example.flags() for example in held]) - 1
    margins = (logits * signs)[~np.isnan(signs)]
    scale = min(np.linspace(0.3, 2, 171), key=lambda s: np.logaddexp(0, -s * margins).mean())
    head = {name: weights[name].copy() for name in ("head.score", "head.bias")}
    for array in head.values():
        array[FLAG_SLICE] *= scale
    return {**weights, **head}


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
