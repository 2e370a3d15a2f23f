"""The keys of an experiment that say how its result is judged."""

from datetime import date, timedelta
from typing import Annotated, Any, Literal

from pydantic import Field, field_serializer, field_validator, model_validator

from proxy.config.base import Duration, Section

Share = Annotated[float, Field(ge=0, le=1e12)]
Points = Annotated[float, Field(ge=0, le=100)]


class Weight(Section):
    """One entry of the composite. A bare number is its weight."""

    weight: Share = Field(description="Its relative weight.")
    wait: Duration | None = Field(
        None,
        description="How long after its start a session counts. It is 7 days for "
        "`committed` and `kept`.",
    )
    missing: float = Field(
        0, ge=0, le=1, description="A posted outcome's value where none was posted."
    )

    @model_validator(mode="before")
    @classmethod
    def _bare_number(cls, given: object) -> object:
        return given if isinstance(given, dict | Weight) else {"weight": given}

    @field_serializer("wait")
    def _as_written(self, wait: timedelta | None) -> str | None:
        return None if wait is None else f"{wait.days}d{wait.total_seconds() % 86400:.3f}s"


class DecisionRules(Section):
    score: Literal[1, 2] = Field(1, description="Which score decides. Use 2 for a new experiment.")
    max_sessions: int | None = Field(
        None,
        ge=60,
        le=10**12,
        description="The horizon: the experiment ends when this many sessions count.",
    )
    planned_sessions: int = Field(
        2000,
        ge=1,
        le=10**12,
        description="The size at which an open-ended experiment's interval is tightest.",
    )
    composite: dict[str, Weight] = Field(
        default_factory=dict,
        description="Weights for metrics and posted outcomes. One left out keeps its default.",
    )
    margin: Points = Field(2, description="The loss, in points, that still counts as no worse.")
    # A bare number would be read as a day in 1970.
    end_date: date | None = Field(
        None,
        gt=date(2000, 1, 1),
        lt=date.max,
        description="The last day, in UTC, whose sessions count.",
    )
    audit_correction: bool = Field(
        True, description="Whether audit labels correct the classifier's errors."
    )
    category_minimums: dict[str, Points] = Field(
        default_factory=dict,
        description="The least score, from 0 to 100, that an arm needs in a category.",
    )
    task_mix: dict[str, Share] = Field(
        default_factory=dict,
        description="Shares by category, to which the result is also reweighted.",
    )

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
