"""A session's replies, calls and tool output, read from the log when first needed."""

from functools import cached_property

from analysis.signals.steps import Step
from proxy.protocols import PROTOCOLS
from proxy.protocols.turn import Message, ToolCall
from proxy.store.log import Log
from proxy.store.reader import Bodies, Session, read_bodies


class Texts:
    """Whatever is pruned reads as empty."""

    def __init__(self, log: Log, session: Session) -> None:
        self._log, self._session = log, session
        self._replies: dict[int, Message] = {}
        self._arrivals: dict[int, list[Message]] = {}

    @cached_property
    def _bodies(self) -> dict[int, Bodies]:
        return read_bodies(self._log, self._session)

    def reply(self, turn_id: int) -> Message:
        if turn_id not in self._replies:
            kept = self._bodies.get(turn_id)
            self._replies[turn_id] = kept.answer if kept else Message("assistant")
        return self._replies[turn_id]

    def call(self, step: Step) -> ToolCall | None:
        calls = self.reply(step.turn_id).calls
        alike = [call for call in calls if call.id == step.action.call_id]
        # Some servers give parallel calls one id.
        placed = calls[step.position or 0 :][:1]
        return next((call for call in (*placed, *alike) if call in alike), None)

    def output(self, step: Step) -> str:
        arrived = self._arrived(step.answered_in) if step.answered_in else []
        outputs = [o.text for m in arrived for o in m.outputs if o.call_id == step.action.call_id]
        if outputs:
            return outputs[min(step.position or 0, len(outputs) - 1)]
        # An agent without tool calls gets its results as a user's message.
        return next((message.text for message in arrived if message.role == "user"), "")

    def _arrived(self, turn_id: int) -> list[Message]:
        if turn_id not in self._arrivals and (kept := self._bodies.get(turn_id)):
            request = PROTOCOLS[kept.turn.api].read_request(kept.request)
            self._arrivals[turn_id] = request.messages[kept.turn.new_from :]
        return self._arrivals.get(turn_id, [])
