"""Reads follow-up messages as the classifier does, by asking a language model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from analysis.judge.blindfold import Blindfold
from analysis.judge.model import JudgeModel
from analysis.language.denoise import edges, typed_text
from analysis.language.reading import DEFINITIONS, LABELS, NEGATIVE, Reading, Utterance, silence
from proxy.config import Experiment, Upstream
from proxy.config.judge import JudgeSettings
from proxy.protocols.turn import Json

_MESSAGE_EDGE_CHARACTERS = 1_500
_REPLY_CHARACTERS = 600
_INTENSITIES = {"mild": 0.3, "plain": 0.5, "strong": 1.0}
_INSTRUCTIONS = "\n".join(
    [
        "A person is working with an AI agent. You get the person's next `message`, in any "
        "language, and `reply_before`, the end of what the agent had said. Report what the person "
        "thinks of the agent's work. Do not rate the work yourself: the reply is there only to "
        "show what the message answers. [error] and [code] stand for pasted output.",
        "",
        "Several of these can be true. For most messages none is. The person:",
        *(f"- {label}: {definition}" for label, definition in DEFINITIONS.items()),
        "- accepts: asks to commit, push, merge or open a pull request for the work just done.",
        "",
        "strength: how strongly any feedback is put.",
        "flow: `builds` if the message asks for the next step on top of the result, `new` if it "
        "starts an unrelated task, `off` if it is chat with no bearing on any work, else `same`.",
        "topic: what a complaint is about; `other` if there is none.",
    ]
)


class MessageLabels(Struct):
    confirmation: bool
    praise: bool
    complaint: bool
    correction: bool
    strength: Literal["mild", "plain", "strong"]
    flow: Literal["same", "builds", "new", "off"]
    topic: Literal[
        "planning", "tool_use", "formatting", "wrong_result", "incomplete", "speed", "other"
    ]
    accepts: bool = False


class LlmJudge:
    """The model sees one message at a time, and nothing of its session or its arm."""

    def __init__(
        self,
        settings: JudgeSettings,
        upstreams: Mapping[str, Upstream],
        experiments: Iterable[Experiment] = (),
    ) -> None:
        self._model = JudgeModel(settings, upstreams, _INSTRUCTIONS, MessageLabels)
        self._blindfold = Blindfold(experiments)
        self.version = self._model.version

    def approve(self, utterances: Sequence[Utterance]) -> None:
        """States the cost of reading these, and refuses if it is above the cap."""
        self._model.approve([case for case in map(self._case, utterances) if case])

    def read(self, utterances: Sequence[Utterance]) -> list[Reading | None]:
        """None where the model gave no valid answer."""
        cases = {u: case for u in utterances if (case := self._case(u))}
        verdicts = self._model.ask(list(cases.values()))
        readings = {u: _reading(v) if v else None for u, v in zip(cases, verdicts, strict=True)}
        return [readings.get(utterance, silence()) for utterance in utterances]

    def _case(self, utterance: Utterance) -> Json | None:
        message = edges(typed_text(utterance.text), _MESSAGE_EDGE_CHARACTERS)
        if not message:
            return None
        reply = self._blindfold.cover(utterance.previous_assistant or "")[-_REPLY_CHARACTERS:]
        return {"reply_before": reply, "message": self._blindfold.cover(message)}


def _reading(verdict: MessageLabels) -> Reading:
    labels = tuple(label for label in LABELS if getattr(verdict, label))
    faults = not set(labels).isdisjoint(NEGATIVE)
    return Reading(
        probabilities={label: float(label in labels) for label in LABELS},
        labels=labels,
        intensity=_INTENSITIES[verdict.strength] if labels else 0.0,
        new_task=verdict.flow == "new" and not faults,
        moves_on=verdict.flow in ("builds", "new") and not faults,
        off_topic=verdict.flow == "off" and not labels,
        topic=verdict.topic if verdict.complaint else None,
        accepts=verdict.accepts,
    )
