"""The keys of an experiment that say how its result is judged."""

from datetime import date
from typing import Annotated

from pydantic import Field, field_validator

from proxy.config.base import Section

Share = Annotated[float, Field(ge=0, le=1e12)]
Points = Annotated[float, Field(ge=0, le=100)]


class DecisionRules(Section):
    planned_sessions: int = Field(2000, ge=1, le=10**12)
    composite: dict[str, Share] = Field(default_factory=dict)  # over the metrics' own weights
    margin: Points = 2  # the loss that still counts as no worse
    # The last day, in UTC, whose sessions count. A bare number would be read as a day in 1970.
    end_date: date | None = Field(None, gt=date(2000, 1, 1), lt=date.max)
    audit_correction: bool = True
    category_minimums: dict[str, Points] = Field(default_factory=dict)  # least mean composite
    task_mix: dict[str, Share] = Field(default_factory=dict)

    @field_validator("task_mix")
    @classmethod
    def _some_share(cls, mix: dict[str, float]) -> dict[str, float]:
        if mix and not any(mix.values()):
            raise ValueError("every share is 0; give one category a positive share")
        return mix
