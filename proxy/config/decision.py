"""The keys of an experiment that say how its result is judged."""

from datetime import date, timedelta
from typing import Annotated, Any, Literal

from pydantic import Field, field_serializer, field_validator, model_validator

from proxy.config.base import Duration, Section

Share = Annotated[float, Field(ge=0, le=1e12)]
Points = Annotated[float, Field(ge=0, le=100)]


class Weight(Section):
    """One entry of the composite. A bare number is its weight."""

    weight: Share
    wait: Duration | None = None  # from a session's start until it counts
    missing: float = Field(0, ge=0, le=1)  # a posted outcome's value where none was posted

    @model_validator(mode="before")
    @classmethod
    def _bare_number(cls, given: object) -> object:
        return given if isinstance(given, dict | Weight) else {"weight": given}

    @field_serializer("wait")
    def _as_written(self, wait: timedelta | None) -> str | None:
        return None if wait is None else f"{wait.days}d{wait.total_seconds() % 86400:.3f}s"


class DecisionRules(Section):
    score: Literal[1, 2] = 1
    max_sessions: int | None = Field(None, ge=60, le=10**12)  # the horizon, over all arms
    planned_sessions: int = Field(2000, ge=1, le=10**12)
    composite: dict[str, Weight] = Field(default_factory=dict)  # over the metrics' own weights
    margin: Points = 2  # the loss that still counts as no worse
    # The last day, in UTC, whose sessions count. A bare number would be read as a day in 1970.
    end_date: date | None = Field(None, gt=date(2000, 1, 1), lt=date.max)
    audit_correction: bool = True
    category_minimums: dict[str, Points] = Field(default_factory=dict)  # least mean composite
    task_mix: dict[str, Share] = Field(default_factory=dict)

    @property
    def advice(self) -> str | None:
        """For an experiment that has the first composite without having asked for it."""
        if "score" in self.model_fields_set:
            return None
        return (
            "This experiment uses the first composite, which on long sessions mostly measures "
            "length. There is a better one: set score = 2 in your next experiment."
        )

    def plan(self) -> dict[str, Any]:
        """What must be fixed before the first session, as the log records it."""
        return self.model_dump(mode="json", include={*DecisionRules.model_fields} - {"task_mix"})

    @field_validator("score", mode="before")
    @classmethod
    def _from_text(cls, score: object) -> object:
        """A variable's value is always text."""
        return int(score) if score in ("1", "2") else score

    @field_validator("task_mix")
    @classmethod
    def _some_share(cls, mix: dict[str, float]) -> dict[str, float]:
        if mix and not any(mix.values()):
            raise ValueError("every share is 0; give one category a positive share")
        return mix
