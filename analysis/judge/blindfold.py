"""Hides the names by which a text could give away which model wrote it."""

import re
from collections.abc import Iterable

from proxy.config import Experiment

_WELL_KNOWN = (
    *("anthropic", "claude", "opus", "sonnet", "haiku", "openai", "chatgpt", "gpt", "codex"),
    *("gemini", "gemma", "llama", "mistral", "devstral", "codestral", "qwen", "deepseek"),
    *("grok", "kimi", "glm", "minimax"),
)
# A model called "a" or "big" would take ordinary words with it.
_SHORTEST_NAME = 4


class Blindfold:
    def __init__(self, experiments: Iterable[Experiment]) -> None:
        arms = [arm for experiment in experiments for arm in experiment.arms.values()]
        own = {n for arm in arms for n in (arm.model, arm.model.split("/")[-1], arm.family or "")}
        names = [*_WELL_KNOWN, *(name for name in own if len(name) >= _SHORTEST_NAME)]
        either = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        name = rf"(?:{either})(?![a-z])(?:[\w.-]*\w)?"
        self._pattern = re.compile(
            rf"(?<![a-z0-9]){name}(?: (?:{name}|\d+(?:\.\d+)?))*", re.IGNORECASE | re.ASCII
        )

    def cover(self, text: str) -> str:
        return self._pattern.sub("[model]", text)
