"""Scores the shipped classifier beside a keyword baseline: `python -m training.evaluate [FILE]`."""

import re
import time
from collections.abc import Collection, Sequence
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

from analysis.language.classifier import VERSION, Classifier
from analysis.language.reading import LABELS, SIGNAL_GROUPS, Reading, Utterance
from training.examples import Example, read_lines, split_feedback, split_requests

Table = NDArray[np.bool_]

_KEYWORDS = {
    "confirmation": r"works|worked|looks good|lgtm|that fixed|great|nice|good|perfect|awesome",
    "praise": r"perfect|awesome|amazing|excellent|love it|brilliant|(great|good|nice) (job|work)",
    "complaint": r"errors?|fail\w*|broken?|wrong|still|crash\w*|not working|(doesn|didn)'?t work",
    "correction": r"revert|undo|instead|i meant|i said|not what|put it back|rather",
}
_RESAMPLES = 2_000


def keyword_labels(text: str) -> list[str]:
    return [label for label, words in _KEYWORDS.items() if re.search(rf"(?i)\b({words})\b", text)]


def figures(truth: Table, found: Table) -> dict[str, float]:
    """The F1 of each column, the headline mean, and the share of neutral messages flagged."""
    f1 = 2 * (truth & found).sum(axis=0) / np.maximum(truth.sum(axis=0) + found.sum(axis=0), 1)
    neutral = ~truth.any(axis=1)
    return {f"{name} F1": float(score) for name, score in zip(SIGNAL_GROUPS, f1, strict=True)} | {
        "mean F1 of positive and negative": float(f1[-2:].mean()),
        "neutral flagged": float(found[neutral].any(axis=1).sum() / max(neutral.sum(), 1)),
    }


def tabulate(labels: Sequence[Collection[str]]) -> Table:
    return np.array(
        [[not set(row).isdisjoint(c) for c in SIGNAL_GROUPS.values()] for row in labels]
    )


def _with_intervals(truth: Table, found: Table) -> dict[str, str]:
    """Each figure with its 95% percentile bootstrap interval over messages."""
    draws = np.random.default_rng(0).integers(len(truth), size=(_RESAMPLES, len(truth)))
    resampled = [list(figures(truth[draw], found[draw]).values()) for draw in draws]
    lows, highs = np.percentile(resampled, [2.5, 97.5], axis=0)
    return {
        name: f"{value:.3f} ({low:.2f} to {high:.2f})"
        for (name, value), low, high in zip(figures(truth, found).items(), lows, highs, strict=True)
    }


def _calibration_error(truth: Table, readings: Sequence[Reading]) -> float:
    """Expected calibration error over the four labels, in ten bins."""
    stated = np.array([[r.probabilities[label] for label in LABELS] for r in readings]).ravel()
    gaps = stated - truth[:, : len(LABELS)].ravel()
    return float(np.abs(np.bincount((stated * 10).astype(int), gaps)).sum() / len(stated))


def _print_feedback(
    title: str, texts: Sequence[str], labels: Sequence[Collection[str]], readings: Sequence[Reading]
) -> None:
    truth = tabulate(labels)
    ours = _with_intervals(truth, tabulate([reading.labels for reading in readings]))
    baseline = _with_intervals(truth, tabulate([keyword_labels(text) for text in texts]))
    print(f"\n| {title}, {len(texts)} messages | {VERSION} | keywords |\n|---|---|---|")
    for name in ours:
        print(f"| {name} | {ours[name]} | {baseline[name]} |")
    print(f"| calibration error | {_calibration_error(truth, readings):.3f} | |")


def _print_flow(pairs: Sequence[tuple[Example, Reading]]) -> None:
    outcomes = {
        "new task": [(e.flow == "new", r.new_task) for e, r in pairs],
        "moves on": [
            (e.flow in ("builds", "new") and not e.negative, r.moves_on) for e, r in pairs
        ],
        "off topic": [(e.flow == "off", r.off_topic) for e, r in pairs],
    }
    print()
    for name, rows in outcomes.items():
        truth, found = np.array(rows).T
        right = (truth & found).sum()
        print(f"{name}: found {right} of {truth.sum()}, and {found.sum() - right} wrongly")
    topics = [e.topic == r.topic for e, r in pairs if e.topic and r.topic]
    print(f"complaint topic: {sum(topics)} of {len(topics)} right")


def _print_held_out(classifier: Classifier) -> None:
    held = split_feedback()[1]
    readings = classifier.read([Utterance(example.text, example.prev) for example in held])
    pairs = list(zip(held, readings, strict=True))
    for title, english in (("held-out English", True), ("held-out other languages", False)):
        part = [(e, r) for e, r in pairs if (e.lang == "en") == english]
        texts, labels = [e.text for e, _ in part], [e.labels for e, _ in part]
        _print_feedback(title, texts, labels, [reading for _, reading in part])
    _print_flow(pairs)
    requests = split_requests()[1]
    profiles = classifier.profile([request.text for request in requests])
    right = sum(r.category == p.category for r, p in zip(requests, profiles, strict=True))
    difficulties = [r.difficulty for r in requests], [p.difficulty for p in profiles]
    print(f"category: {right} of {len(requests)} right")
    print(f"difficulty: correlation {np.corrcoef(*difficulties)[0, 1]:.2f}")


@click.command()
@click.argument("file", type=click.Path(exists=True, path_type=Path), required=False)
def main(file: Path | None) -> None:
    """Score FILE's JSON lines {"text", "previous_assistant", "labels"}, or the held-out corpus."""
    classifier = Classifier.load()
    if file is None:
        _print_held_out(classifier)
        return
    lines = read_lines(file)
    classifier.read([Utterance("The graph is built on first use, which is not to be timed.")])
    wall, processor = time.perf_counter(), time.process_time()
    readings = classifier.read([Utterance(r["text"], r.get("previous_assistant")) for r in lines])
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    _print_feedback(file.name, [r["text"] for r in lines], [r["labels"] for r in lines], readings)
    print(f"\n{len(lines) / wall:.0f} messages/s; {len(lines) / processor:.0f} per CPU second")


if __name__ == "__main__":
    main()
