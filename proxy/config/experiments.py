"""Experiments, their arms and their other factors."""

from datetime import timedelta
from typing import Any, Self

from pydantic import Field, model_validator

from proxy.config.audience import Audience
from proxy.config.base import Duration, Section
from proxy.config.decision import DecisionRules
from proxy.config.monitor import Guardrails
from proxy.models.capabilities import Capabilities, Effort

_NOT_PARAMETERS = {"model", "messages", "input", "stream"}


class Treatment(Section):
    """What an arm, or a level of another factor, does to a request."""

    weight: float = Field(1, ge=0, le=1e12)
    set: dict[str, Any] = Field(default_factory=dict)
    drop: list[str] = Field(default_factory=list)
    rename: dict[str, str] = Field(default_factory=dict)
    system_prompt: str | None = None
    effort: Effort | None = None
    drop_tools: list[str] = Field(default_factory=list)  # names, or patterns such as mcp__*
    replace_in_system_prompt: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _parameters_only(self) -> Self:
        if reserved := _NOT_PARAMETERS & {
            *self.set,
            *self.drop,
            *self.rename,
            *self.rename.values(),
        }:
            raise ValueError(f"set, drop and rename cannot touch {', '.join(sorted(reserved))}")
        if not all(passage.strip() for passage in self.replace_in_system_prompt):
            raise ValueError("replace_in_system_prompt cannot replace an empty passage")
        return self


class Price(Section):
    """US dollars for a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)
    cache_write_1h: float | None = Field(None, ge=0)
    cache_write_12h: float | None = Field(None, ge=0)


class Arm(Treatment):
    upstream: str
    model: str = Field(min_length=1)
    family: str | None = None
    open_weight: bool = False
    price: Price | None = None
    context_window: int | None = Field(None, gt=0)
    spending_cap: float | None = Field(None, gt=0)
    fallback: str | None = None
    accepts: Capabilities | None = None


class Factor(Section):
    control: str
    levels: dict[str, Treatment]

    @model_validator(mode="after")
    def _drawable(self) -> Self:
        _check_choices(self.control, self.levels, "levels")
        return self


class Experiment(DecisionRules, Guardrails):
    models: list[str] = Field(min_length=1)
    control: str
    follow_up: Duration = timedelta(hours=8)
    enroll_with_history: bool = False
    blind: bool = True
    audience: Audience = Field(Audience(), description="Who is enrolled; by default, everyone.")
    arms: dict[str, Arm]
    factors: dict[str, Factor] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _drawable(self) -> Self:
        _check_choices(self.control, self.arms, "arms")
        if "average" in self.arms:
            raise ValueError('"average" names the default baseline; call the arm something else')
        for name, arm in self.arms.items():
            if arm.fallback is not None and arm.fallback not in self.arms.keys() - {name}:
                raise ValueError(f"the fallback of arm {name!r} must name another of the arms")
        return self


def _check_choices(control: str, choices: dict[str, Arm] | dict[str, Treatment], noun: str) -> None:
    if control not in choices:
        raise ValueError(f"control {control!r} is not among the {noun}: {', '.join(choices)}")
    if not any(choice.weight for choice in choices.values()):
        raise ValueError(f"all {noun} have weight 0; give one a positive weight")
