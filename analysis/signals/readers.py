"""The models that read messages. Each is loaded only when it has something new to read."""

import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from analysis.language.pretrained import EncoderUnavailable
from analysis.language.reading import FirstRequest, Reading, TaskProfile, Utterance
from analysis.language.version import VERSION
from analysis.progress import progress
from analysis.signals.cache import AUDIT, Cache
from proxy.config import Config
from proxy.errors import NetliftError

if TYPE_CHECKING:
    from analysis.judge import LlmJudge
    from analysis.language.classifier import Classifier

PROFILE = "task:"
TEXT_FACTS = "evidence:"

_JUDGED_AT_ONCE = 32


def job_of(reader: str) -> str:
    """What a reader in the `readings` table reads, whatever its version."""
    return next((job for job in (AUDIT, PROFILE, TEXT_FACTS) if reader.startswith(job)), "labels")


class Readers:
    def __init__(self, config: Config) -> None:
        self._settings = settings = config.signals
        self.judge: LlmJudge | None = None
        if settings.judge:
            from analysis import judge

            self.judge = judge.LlmJudge(
                settings.judge, config.upstreams, config.experiments.values()
            )
        self.label_version = self.judge.version if self.judge else VERSION
        categories = zlib.crc32(msgspec.json.encode(settings.categories))
        self.profile_version = f"{PROFILE}{VERSION}-{categories:08x}"
        self.problems: dict[str, str] = {}  # warning code -> message

    @cached_property
    def classifier(self) -> "Classifier | None":
        from analysis.language.classifier import Classifier

        try:
            return Classifier.load(self._settings.encoder_dir)
        except EncoderUnavailable as error:
            lacking = "categories" if self.judge else "human signals or categories"
            self.problems["encoder_unavailable"] = f"New sessions have no {lacking}: {error}."
            return None

    @property
    def labeller_is_down(self) -> bool:
        return ("judge_unavailable" if self.judge else "encoder_unavailable") in self.problems

    def read(self, utterances: Sequence[Utterance]) -> dict[Utterance, Reading]:
        """The classifier never stands in for a judge."""
        if not utterances or self.judge or not self.classifier:
            return {}
        return dict(zip(utterances, self.classifier.read(utterances), strict=True))

    def profile(self, requests: Sequence[FirstRequest]) -> dict[FirstRequest, TaskProfile]:
        if not requests or not self.classifier:
            return {}
        distinct = list(dict.fromkeys(requests))
        profiles = self.classifier.profile(distinct, self._settings.categories or None)
        return dict(zip(distinct, profiles, strict=True))

    def ask_judge(self, pending: Mapping[tuple[str, int], Utterance], cache: Cache) -> None:
        """Answers are stored as they come, so an interrupted run pays for nothing twice."""
        if not pending or not self.judge:
            return
        keys = list(pending)
        try:
            self.judge.approve(list(pending.values()))
            with progress("Judging messages", len(keys)) as advance:
                for start in range(0, len(keys), _JUDGED_AT_ONCE):
                    batch = keys[start : start + _JUDGED_AT_ONCE]
                    answers = self.judge.read([pending[key] for key in batch])
                    for key, reading in zip(batch, answers, strict=True):
                        if reading:
                            data = msgspec.json.encode(reading)
                            cache.put_reading(*key, self.label_version, data)
                    cache.commit()
                    advance(len(batch))
        except NetliftError as error:
            self.problems["judge_unavailable"] = f"New sessions have no human signals: {error}."
