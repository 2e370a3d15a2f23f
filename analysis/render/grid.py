"""A table of text, which the terminal, Markdown and HTML each draw in their own way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""  # in smaller type, or in brackets
    tone: str = ""  # "good" or "bad"
    behind: Mapping[str, str] | None = None  # the filter that finds the sessions behind it
    hint: str = ""  # shown on hover, so never the only place where something is said

    def __str__(self) -> str:
        return f"{self.text} ({self.detail})" if self.detail else self.text


@dataclass(frozen=True)
class Grid:
    title: str
    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    labels: int = 1  # the leading columns that hold words; the others hold figures
    notes: Sequence[str] = field(default_factory=list)


def cells(*texts: str) -> list[Cell]:
    return [Cell(text) for text in texts]
