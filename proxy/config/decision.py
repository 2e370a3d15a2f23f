"""The keys of an experiment that say how its result is judged."""

from datetime import date
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from proxy.config.base import Section

Share = Annotated[float, Field(ge=0, le=1e12)]
Points = Annotated[float, Field(ge=0, le=100)]


class CompositeWeights(Section):
    """Relative: they are rescaled to sum to one."""

    confirmation: Share = 0.30
    praise: Share = 0.10
    complaint: Share = 0.15
    correction: Share = 0.15
    clean_tools: Share = 0.20
    request_success: Share = 0.10

    @model_validator(mode="after")
    def _not_all_zero(self) -> Self:
        if not any(self.model_dump().values()):
            raise ValueError("every weight is 0; give one signal a positive weight")
        return self


class DecisionRules(Section):
    planned_sessions: int = Field(2000, ge=1, le=10**12)
    composite: CompositeWeights = CompositeWeights()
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
