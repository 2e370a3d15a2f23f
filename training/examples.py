"""Reads the training messages: the real ones, and the model-written corpus."""

import json
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analysis.language.denoise import typed_text
from analysis.language.reactions import model_input
from analysis.language.reading import ACTIVITIES, LABELS, NEGATIVE, POSITIVE, Utterance

CORPUS = Path(__file__).parent / "corpus"

_SCRIPTS = {"ja": "[ぁ-ヿ]", "zh": "[一-鿿]", "ko": "[가-힣]", "ru": "[а-я]"}
# A shorter first request, such as "continue", would not start a task in mid-session.
_WHOLE_REQUEST_BYTES = 40


@dataclass(frozen=True)
class Example:
    """None stands for what the labels do not say."""

    text: str
    prev: str | None
    labels: frozenset[str]
    flow: str | None  # a real follow-up is only known to be new or not
    topic: str | None = None
    heated: bool | None = None
    lang: str = "en"
    accepts: bool | None = None
    family: bool = False  # one of the written kinds that every epoch holds
    owner: str | None = None  # of the repository that a real message is from
    unsure: bool = False
    first: bool = False
    activity: str | None = None

    @property
    def positive(self) -> bool:
        return not self.labels.isdisjoint(POSITIVE)

    @property
    def negative(self) -> bool:
        return not self.labels.isdisjoint(NEGATIVE)

    @property
    def model_input(self) -> str:
        return model_input(Utterance(self.text, self.prev))

    def flags(self) -> list[float]:
        """The truth of each of `reactions.FLAGS`, or NaN."""
        activities = [self.activity == name if self.activity else None for name in ACTIVITIES]
        sides = [*(label in self.labels for label in LABELS), self.positive, self.negative]
        # In mid-session, the words of a first request could well be a complaint.
        reactions = [None if self.first else side for side in sides]
        new_task = None if self.first and not self.flow else self.flow == "new"
        flags = (*activities, self.accepts, new_task, *reactions, self.heated)
        return [math.nan if flag is None else float(flag) for flag in flags]


@dataclass(frozen=True)
class Request:
    text: str
    category: str
    difficulty: float = math.nan


def read_lines(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8-sig") as file:
        return [json.loads(line) for line in file if line.strip()]


def held_out(text: str, one_in: int) -> bool:
    return zlib.crc32(text.encode()) % one_in == 0


def real_examples(rows: Iterable[dict[str, Any]]) -> list[Example]:
    """From the rows that `training.real` rebuilds."""
    examples = []
    for row in rows:
        text, first = typed_text(row["text"]), "category" in row
        new = len(text.encode()) >= _WHOLE_REQUEST_BYTES if first else row.get("new_task")
        example = Example(
            text,
            row["previous_assistant"] or None,
            frozenset(row.get("labels", ())),
            "new" if new else None,
            lang=next((lang for lang, script in _SCRIPTS.items() if re.search(script, text)), "en"),
            accepts=None if first else row.get("accepts", False),
            owner=row["repo"].partition("/")[0],
            unsure=row.get("unsure", False),
            first=first,
            activity=row.get("activity"),
        )
        examples += [example] * bool(text)
    return examples


def real_requests(rows: Iterable[dict[str, Any]]) -> list[Request]:
    """A sixth of them: nearly all are coding, and more would drown the other categories."""
    firsts = (row for row in rows if "category" in row and not row.get("unsure"))
    return [Request(row["text"], row["category"]) for row in firsts if held_out(row["text"], 6)]


def folds_by_owner(real: Sequence[Example], count: int) -> dict[str | None, int]:
    """Each owner's fold. The largest owners are dealt first, each to the emptiest fold."""
    sizes, folds = [0] * count, {}
    for owner, size in Counter(example.owner for example in real).most_common():
        folds[owner] = fold = sizes.index(min(sizes))
        sizes[fold] += size
    return folds


def split_feedback() -> tuple[list[Example], list[Example]]:
    """Written examples to train on, and held out: whole files, and a tenth of the multilingual."""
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
                line.get("accepts"),
                family=path.stem in ("families", "activities"),
                first="activity" in line,
                activity=line.get("activity"),
            )
            sampled = path.name.startswith("multi-") and held_out(example.text, 10)
            (held if sampled or "heldout" in path.name else training).append(example)
    # An office request in mid-session is a change of task, and judges nothing.
    office = (request.text for request in split_requests()[0] if request.category == "work")
    training += [Example(text, None, frozenset(), "new", lang="any") for text in office]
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
