"""Fine-tunes a model without each fold of owners, and averages those models into one."""

import random
from collections.abc import Mapping, Sequence

import numpy as np

from analysis.language.encoder import Encoder, Pretrained
from analysis.language.graph import Floats
from analysis.language.reactions import logits
from training.examples import Example
from training.finetune import finetune
from training.variation import epoch

_AVERAGED_RANK = 24


def tuned_without(
    held: Sequence[Example],
    real: Sequence[Example],
    written: Sequence[Example],
    pretrained: Pretrained,
    start: Mapping[str, Floats],
    epochs: int,
) -> dict[str, Floats]:
    """Weights that saw no owner of `held`, and under "held" their logits for those messages."""
    owners = {example.owner for example in held}
    rng = random.Random(len(held))
    training = [example for example in real if example.owner not in owners]
    tuned = finetune(pretrained, [epoch(training, written, rng) for _ in range(epochs)], start)
    inputs = [example.model_input for example in held]
    scores = Encoder(pretrained, tuned).encode(inputs, lambda states: logits(states, tuned))
    return tuned | {"held": np.array(scores)}


def averaged(models: Sequence[Mapping[str, Floats]]) -> dict[str, Floats]:
    """Models tuned from one start can be averaged, weight by weight (Wortsman et al. 2022)."""
    heads = [name for name in models[0] if name.startswith("head.")]
    mean = {name: np.mean([model[name] for model in models], axis=0) for name in heads}
    for matrix in (name.removesuffix(".up") for name in models[0] if name.endswith(".up")):
        basis, ups = np.linalg.qr(np.hstack([model[f"{matrix}.up"] for model in models]))
        downs = np.vstack([model[f"{matrix}.down"] for model in models]) / len(models)
        left, sizes, right = np.linalg.svd(ups @ downs, full_matrices=False)
        mean[f"{matrix}.up"] = (basis @ left * sizes)[:, :_AVERAGED_RANK]
        mean[f"{matrix}.down"] = right[:_AVERAGED_RANK]
    return mean
