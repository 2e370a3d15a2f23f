"""Draws an epoch of training messages, varied so that no two epochs are alike."""

import json
import random
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from analysis.language.reading import POSITIVE
from training.examples import CORPUS, Example

_FLOW_PRECEDENCE = ("off", "same", "builds", "new")
_QUESTION_ODDS = 0.3
_JOIN_ODDS = 0.25
_LONGEST_JOINED = 300
_LONGEST_OPENING = 50
# Real messages set the tone. Written ones fill in for approval, which is rare, and for languages.
_WRITTEN_ODDS = 0.13
_WRITTEN_POSITIVE_ODDS = 0.3
_FIRST_REQUEST_ODDS = 0.7
_OPENED_ODDS = 0.07


def epoch(real: Sequence[Example], written: Sequence[Example], rng: random.Random) -> list[Example]:
    """Every real follow-up and every written family, with a sample of the rest."""
    approvals = defaultdict(list)
    for e in written:
        if e.positive and not (e.negative or e.prev or e.accepts):
            approvals[e.lang] += [e] * (len(e.text.encode()) <= _LONGEST_OPENING)
    drawn = [e for e in varied(written, rng) if rng.random() < _odds(e)]
    for example in real:
        if example.first:
            drawn += [example] * (rng.random() < _FIRST_REQUEST_ODDS)
        elif len(example.text) > 12 and rng.random() < _OPENED_ODDS:
            opening = rng.choice(approvals[example.lang])
            text = f"{opening.text}\n{example.text}"
            drawn.append(replace(example, text=text, labels=example.labels | opening.labels))
        else:
            drawn.append(example)
    return drawn


def _odds(written: Example) -> float:
    if written.family:
        return 1
    return _WRITTEN_POSITIVE_ODDS if written.positive else _WRITTEN_ODDS


def varied(examples: Sequence[Example], rng: random.Random) -> list[Example]:
    """Each written example once, some framed, joined, mistyped or put after a question."""
    partners = defaultdict(list)
    for example in examples:
        if example.flow in ("same", "builds") and len(example.text) > 12:
            partners[example.lang].append(example)
    questions = [
        e.prev for e in examples if e.prev and e.prev.endswith(("?", "？")) and not e.labels
    ]
    frames = json.loads((CORPUS / "frames.json").read_text(encoding="utf-8"))
    result = []
    for example in examples:
        if example.first:
            result.append(example)
            continue
        if example.prev is None and rng.random() < _QUESTION_ODDS:
            example = replace(example, prev=rng.choice(questions))
        bare_answer = len(example.text) <= 12 and example.prev is not None
        kept_whole = example.family and rng.random() < 0.7
        if not (bare_answer or kept_whole) and example.flow != "off":
            if example.lang in frames:
                example = _framed(example, frames[example.lang], rng)
            if rng.random() < _JOIN_ODDS:
                example = _lengthened(example, partners[example.lang] or [example], rng)
        result.append(replace(example, text=_mistyped(example.text, rng)))
    return result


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
    flow = max((part.flow or "same" for part in parts), key=_FLOW_PRECEDENCE.index)
    return replace(
        example,
        text=text,
        labels=frozenset().union(*(part.labels for part in parts)),
        flow="same" if faults else flow,
        accepts=any(part.accepts for part in parts) or None,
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
