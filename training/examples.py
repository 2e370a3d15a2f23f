"""Reads the corpus, splits it, and varies it for training."""

import json
import math
import random
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from analysis.language.reading import LABELS, NEGATIVE, POSITIVE

CORPUS = Path(__file__).parent / "corpus"

_FLOW_PRECEDENCE = ("off", "same", "builds", "new")
_QUESTION_ODDS = 0.3
_JOIN_ODDS = 0.35
_LONGEST_JOINED = 400


@dataclass(frozen=True)
class Example:
    text: str
    prev: str | None
    labels: frozenset[str]
    flow: str
    topic: str | None
    heated: bool | None
    lang: str

    @property
    def positive(self) -> bool:
        return not self.labels.isdisjoint(POSITIVE)

    @property
    def negative(self) -> bool:
        return not self.labels.isdisjoint(NEGATIVE)

    def flags(self) -> list[float]:
        """The truth of each of `reactions.FLAGS`, NaN where the corpus does not say."""
        heated = math.nan if self.heated is None else self.heated
        labels = [label in self.labels for label in LABELS]
        return [float(flag) for flag in (*labels, self.positive, self.negative, heated)]


@dataclass(frozen=True)
class Request:
    text: str
    category: str
    difficulty: float


def read_lines(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8-sig") as file:
        return [json.loads(line) for line in file if line.strip()]


def held_out(text: str, one_in: int) -> bool:
    return zlib.crc32(text.encode()) % one_in == 0


def split_feedback() -> tuple[list[Example], list[Example]]:
    """Training and held-out examples: whole English files, and a tenth of the multilingual ones."""
    training: list[Example] = []
    held: list[Example] = []
    for path in sorted(set(CORPUS.glob("*.jsonl")) - set(CORPUS.glob("requests-*"))):
        for line in read_lines(path):
            example = Example(
                line["text"],
                line.get("prev"),
                frozenset(line["labels"]),
                line["flow"],
                line.get("topic"),
                line.get("heated"),
                line.get("lang", "en"),
            )
            sampled = path.name.startswith("multi-") and held_out(example.text, 10)
            (held if sampled or "heldout" in path.name else training).append(example)
    # An office request in mid-session is a change of task, and judges nothing.
    office = (request.text for request in split_requests()[0] if request.category == "work")
    training += [Example(text, None, frozenset(), "new", None, None, "any") for text in office]
    seen = {example.text.lower() for example in training}
    return training, [example for example in held if example.text.lower() not in seen]


def split_requests() -> tuple[list[Request], list[Request]]:
    """Training and held-out first requests, with difficulty rescaled from 1..3 to 0..1."""
    requests = [
        Request(line["text"], line["category"], (line["difficulty"] - 1) / 2)
        for path in sorted(CORPUS.glob("requests-*.jsonl"))
        for line in read_lines(path)
    ]
    held = [request for request in requests if held_out(request.text, 6)]
    return [request for request in requests if request not in held], held


def varied(examples: Sequence[Example], rng: random.Random) -> list[Example]:
    """One epoch: each example once, some framed, joined, mistyped or put after a question."""
    partners = defaultdict(list)
    for example in examples:
        if example.flow in ("same", "builds") and len(example.text) > 12:
            partners[example.lang].append(example)
    questions = [
        e.prev for e in examples if e.prev and e.prev.endswith(("?", "？")) and not e.labels
    ]
    frames = json.loads((CORPUS / "frames.json").read_text(encoding="utf-8"))
    epoch = []
    for example in examples:
        if example.prev is None and rng.random() < _QUESTION_ODDS:
            example = replace(example, prev=rng.choice(questions))
        bare_answer = len(example.text) <= 12 and example.prev is not None
        if not bare_answer and example.flow != "off":
            if example.lang in frames:
                example = _framed(example, frames[example.lang], rng)
            if rng.random() < _JOIN_ODDS:
                example = _lengthened(example, partners[example.lang] or [example], rng)
        epoch.append(replace(example, text=_mistyped(example.text, rng)))
    return epoch


def _framed(example: Example, frames: Mapping[str, Sequence[str]], rng: random.Random) -> Example:
    """Adds the stock phrases that open and close messages, some of which carry a label."""
    text, labels = example.text, example.labels
    opening, closing = rng.random(), rng.random()

    def opened(kind: str) -> str:
        return rng.choice(frames[kind]) + rng.choice((", ", ", ", ". ", "! ")) + text

    if not labels and example.flow == "builds" and opening < 0.12:
        text, labels = opened("approval"), frozenset({"confirmation"})
    elif not labels and example.flow == "builds" and opening < 0.17:
        text, labels = opened("praise"), frozenset(POSITIVE)
    elif not example.positive and opening > 0.85:
        text = opened("filler")
    if "complaint" in labels and "correction" not in labels and closing < 0.2:
        text, labels = f"{text}\n{rng.choice(frames['demand'])}", labels | {"correction"}
    elif "complaint" in labels and closing < 0.3:
        text = f"{text}\n{rng.choice(frames['wonder'])}"
    elif closing > 0.9:
        text = f"{text}\n{rng.choice(frames['aside'])}"
    return replace(example, text=text, labels=labels)


def _lengthened(example: Example, partners: Sequence[Example], rng: random.Random) -> Example:
    """Real messages run to several sentences, most of which judge nothing."""
    parts = [example]
    for _ in range(rng.choice((1, 1, 2, 3))):
        drawn = rng.choices(partners, k=8)
        partner = next((e for e in drawn if not e.labels or rng.random() < 0.08), example)
        if partner not in parts and sum(len(e.text) for e in [*parts, partner]) < _LONGEST_JOINED:
            parts.append(partner)
    rng.shuffle(parts)
    parts.sort(key=lambda part: (not part.positive, part.flow != "new"))
    if len(parts) > 2 and rng.random() < 0.3:
        text = "\n".join(f"{number}. {part.text}" for number, part in enumerate(parts, 1))
    else:
        text = "\n".join(part.text for part in parts)
    faults = [part for part in parts if part.negative]
    return replace(
        example,
        text=text,
        labels=frozenset().union(*(part.labels for part in parts)),
        flow="same" if faults else max((p.flow for p in parts), key=_FLOW_PRECEDENCE.index),
        topic=next((part.topic for part in parts if part.topic), None),
        heated=next((part.heated for part in faults), None),
    )


def _mistyped(text: str, rng: random.Random) -> str:
    if rng.random() < 0.15:
        text = text.replace("'", "")
    if rng.random() < 0.3:
        text = text.rstrip(".。") if text.endswith((".", "。")) else re.sub(r"(\w)$", r"\1.", text)
    if len(text) > 12 and rng.random() < 0.08:
        text = rng.choice((f"@file {text}", f"{text} @file"))
    words = list(re.finditer(r"(?<![\[@])\b[a-z]{5,}", text))
    if len(words) > 1 and rng.random() < 0.15:
        word = rng.choice(words)
        at = rng.randrange(word.start() + 1, word.end() - 1)
        text = text[:at] + rng.choice((text[at + 1], text[at + 1] + text[at])) + text[at + 2 :]
    return text
