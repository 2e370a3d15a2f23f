"""The keys of an experiment that say how its result is judged."""

from pydantic import Field

from proxy.config.base import Section


class DecisionRules(Section):
    planned_sessions: int = Field(2000, ge=1)
