"""Rebuilds the shipped weights from the corpus: `python -m training.build`."""

from collections.abc import Mapping
from pathlib import Path

import click
import numpy as np
from safetensors.numpy import save

from analysis.language.encoder import Pretrained
from analysis.language.graph import Floats
from analysis.language.pretrained import locate
from analysis.language.version import WEIGHTS_FILE
from training.examples import split_feedback, split_requests
from training.finetune import finetune
from training.fit import blended, ngram_model, task_heads


def write(weights: Mapping[str, Floats], path: Path) -> None:
    halves = {name: np.ascontiguousarray(array, np.float16) for name, array in weights.items()}
    draft = path.with_suffix(".partial")
    draft.write_bytes(save(halves))
    draft.replace(path)


@click.command()
@click.option("--epochs", type=click.IntRange(min=1), default=5, show_default=True)
def main(epochs: int) -> None:
    """Fine-tune, calibrate, and replace the classifier's weights."""
    pretrained = Pretrained(locate())
    training, held = split_feedback()
    tuned = finetune(pretrained, training, epochs)
    weights = blended(pretrained, tuned, ngram_model(training), held)
    write(weights | task_heads(pretrained, split_requests()[0]), WEIGHTS_FILE)


if __name__ == "__main__":
    main()
