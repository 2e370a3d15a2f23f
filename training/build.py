"""Rebuilds the shipped weights: `python -m training.build CLONES_DIR WORK_DIR`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np
from safetensors.numpy import load_file, save

from analysis.language.encoder import Pretrained
from analysis.language.graph import Floats
from analysis.language.pretrained import locate
from analysis.language.reactions import FLAG_SLICE
from analysis.language.version import WEIGHTS_FILE
from training import fit
from training.evaluate import print_validation
from training.examples import (
    folds_by_owner,
    read_lines,
    real_examples,
    real_requests,
    split_feedback,
    split_requests,
)
from training.folds import averaged, tuned_without
from training.real.rebuild import LABELS_FILE, rebuild

_FOLDS = 3


def _write(weights: Mapping[str, Floats], path: Path) -> None:
    halves = {name: np.ascontiguousarray(array, np.float16) for name, array in weights.items()}
    draft = path.with_suffix(".partial")
    draft.write_bytes(save(halves))
    draft.replace(path)


def _read(path: Path) -> dict[str, Floats]:
    return {name: array.astype(np.float32) for name, array in load_file(path).items()}


def _real_rows(clones: Path, kept: Path) -> list[dict[str, Any]]:
    if not kept.exists():
        labels = read_lines(LABELS_FILE)
        rows = rebuild(labels, clones).rows
        if len(rows) < len(labels):
            raise click.ClickException(
                f"{clones} lacks {len(labels) - len(rows):,} of the {len(labels):,} messages; "
                f"`python -m training.real {LABELS_FILE} {clones}` names the repositories"
            )
        kept.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return read_lines(kept)


@click.command()
@click.argument("clones_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("work_dir", type=click.Path(file_okay=False, path_type=Path))
@click.option("--epochs", type=click.IntRange(min=1), default=2, show_default=True)
@click.option(
    "--start",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Go on from these weights. They must not have been trained on the real messages.",
)
def main(clones_dir: Path, work_dir: Path, epochs: int, start: Path | None) -> None:
    """Fine-tune, validate by owner, calibrate, and replace the classifier's weights.

    CLONES_DIR is as for `python -m training.real`. WORK_DIR keeps the messages and each finished
    fold, so that a build can resume. It holds other people's text: keep it out of the project.
    """
    work_dir.mkdir(parents=True, exist_ok=True)
    rows = _real_rows(clones_dir, work_dir / "corpus.jsonl")
    real, written = real_examples(rows), split_feedback()[0]
    pretrained, spelling = Pretrained(locate()), fit.Spelling(real, written)
    folds = folds_by_owner(real, _FOLDS)
    parts = [[e for e in real if folds[e.owner] == fold] for fold in range(_FOLDS)]
    initial, models = _read(start) if start else {}, []
    for fold, part in enumerate(parts):
        if not (path := work_dir / f"fold-{fold}.safetensors").exists():
            _write(tuned_without(part, real, written, pretrained, initial, epochs), path)
        models.append(_read(path))

    held = [example for part in parts for example in part]
    scores = np.vstack([model["held"] for model in models])
    spelled = np.vstack([fit.spelled(part, spelling.fit(without=part)) for part in parts])
    scales = fit.blend(held, scores, spelled)
    scores[:, FLAG_SLICE] = scores[:, FLAG_SLICE] * scales[0] + spelled * scales[1] + scales[2]
    thresholds = fit.thresholds(held, scores)
    print_validation(held, scores, thresholds)

    weights = fit.blended(averaged(models), spelling.fit(without=[]), scales)
    heads = fit.task_heads(pretrained, [*split_requests()[0], *real_requests(rows)])
    _write(weights | heads | {"thresholds": thresholds}, WEIGHTS_FILE)


if __name__ == "__main__":
    main()
