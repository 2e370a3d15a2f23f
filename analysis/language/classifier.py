"""The local classifier: feedback in follow-up messages, and the kind of task in first requests."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from analysis.language.encoder import EncoderUnavailable
from analysis.language.reading import Reading, TaskProfile, Utterance

__all__ = ["VERSION", "Classifier", "EncoderUnavailable"]

VERSION = "local-0"


class Classifier:
    @classmethod
    def load(cls, folder: Path | None = None) -> "Classifier":
        raise EncoderUnavailable("this build has no classifier weights")

    def read(self, utterances: Sequence[Utterance]) -> list[Reading]:
        raise NotImplementedError

    def profile(
        self,
        first_requests: Sequence[str],
        categories: Mapping[str, Sequence[str]] | None = None,
    ) -> list[TaskProfile]:
        raise NotImplementedError
