"""What the classifier is given, and what it finds."""

from dataclasses import dataclass

LABELS = ("confirmation", "praise", "complaint", "correction")
POSITIVE = ("confirmation", "praise")
NEGATIVE = ("complaint", "correction")
TOPICS = ("planning", "tool_use", "formatting", "wrong_result", "incomplete", "speed", "other")
CATEGORIES = ("coding", "work", "chat")


@dataclass(frozen=True)
class Utterance:
    """A follow-up message as it was sent, and the reply that it answers."""

    text: str
    previous_assistant: str | None = None


@dataclass(frozen=True)
class Reading:
    """What one message says about the work before it."""

    probabilities: dict[str, float]
    """The probability of each of `LABELS`."""
    labels: tuple[str, ...]
    """Those of `LABELS` that apply, in that order. Most messages have none."""
    intensity: float
    """How strongly the feedback is put, from 0 (no feedback) to 1."""
    new_task: bool
    """The message starts a different task."""
    moves_on: bool
    """It builds on the result or moves on from it, finding no fault: implicit confirmation."""
    off_topic: bool
    """It is chat that has nothing to do with the work. Such a message has no labels."""
    topic: str | None
    """One of `TOPICS` for a complaint, else None."""


@dataclass(frozen=True)
class TaskProfile:
    """What kind of task a first request sets."""

    category: str
    difficulty: float
    """From 0 (a quick answer or edit) to 1 (long work in many steps)."""
