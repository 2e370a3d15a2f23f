"""A language model that reads in place of the local classifier."""

from pydantic import Field

from proxy.config.base import Section
from proxy.config.experiments import Price


class JudgeSettings(Section):
    upstream: str
    model: str = Field(min_length=1)
    price: Price | None = None
    concurrency: int = Field(4, ge=1, le=32)
    spending_cap: float = Field(5, gt=0)  # US dollars in one run
