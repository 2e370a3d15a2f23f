"""Claude Code's session files: ~/.claude/projects/PROJECT/SESSION.jsonl.

A row holds one message, or one block of a reply, and names the row that it follows.
"""

from collections.abc import Iterator
from typing import Any

from analysis.history.importing.conversation import (
    Conversation,
    Position,
    digest,
    not_typed,
    read_time,
)
from analysis.history.importing.files import Source
from proxy.protocols.turn import Json
from proxy.protocols.wire import as_integer, as_object, as_objects, as_text, text_parts

NAME = "Claude Code"

_SPEAKERS = ("user", "assistant")


def fits(value: Any) -> bool:
    row = as_object(value)
    return row.get("type") in _SPEAKERS and "message" in row and "sessionId" in row


def read(source: Source) -> Iterator[Conversation]:
    main = _Thread(Conversation("messages", "claude-code"))
    threads = [main]
    by_row: dict[str, _Thread] = {}
    by_agent: dict[str, _Thread] = {}
    session_ids: dict[str, None] = {}
    for line, row in source.objects():
        row_id, parent = as_text(row.get("uuid")), as_text(row.get("parentUuid"))
        if _is_damaged(row):
            source.complain(line, "a message with no content, or from no known speaker")
            continue
        if row_id in by_row:
            continue
        thread = main
        agent = as_text(row.get("agentId"))
        if row.get("isSidechain", bool(agent)) is True:
            thread = by_agent.get(agent) or by_row.get(parent, main)
            if thread is main:
                threads.append(thread := _Thread(Conversation("messages", "claude-code")))
                thread.conversation.kind = "subagent"
            if agent:
                by_agent[agent] = thread
        if row_id:
            by_row[row_id] = thread
        if row.get("type") in _SPEAKERS:
            session_ids[as_text(row.get("sessionId"))] = None
            # A fork copies the rows since the last compaction, under a new session id.
            if not thread.conversation.names or row.get("isCompactSummary"):
                thread.conversation.names += [digest(row_id, row.get("timestamp"), row["message"])]
        thread.take(row)
    for conversation in (thread.conversation for thread in threads):
        conversation.names[:0] = filter(None, session_ids)
        conversation.label = next(filter(None, session_ids), None)
        yield conversation


def _is_damaged(row: Json) -> bool:
    has_content = isinstance(as_object(row.get("message")).get("content"), str | list)
    return not has_content if row.get("type") in _SPEAKERS else has_content and "uuid" in row


class _Thread:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self._after: dict[str, Position] = {}
        self._shapes: dict[str, Json] = {}
        self._deferred: list[object] = []

    def take(self, row: Json) -> None:
        time = read_time(row.get("timestamp"))
        if row.get("type") == "assistant":
            self._take_reply(row, time)
            self._declare_deferred(as_objects(row["message"]["content"]))
        elif row.get("type") == "user":
            self._take_input(row, time)
        elif row.get("subtype") == "compact_boundary":
            self.conversation.compact([])
        elif row.get("type") == "attachment":
            self._take_attachment(row, time)
        elif shape_id := as_text(row.get("shapeHash")):
            # Recent versions record the system prompt and the tools, once for each change.
            shape = self._shapes.setdefault(shape_id, as_object(row.get("shape")))
            self.conversation.fields = {k: shape[k] for k in ("system", "tools") if k in shape}
        if row_id := as_text(row.get("uuid")):
            self._after[row_id] = self.conversation.position

    def _take_attachment(self, row: Json, time: float | None) -> None:
        attachment = as_object(row.get("attachment"))
        if attachment.get("type") == "deferred_tools_delta":
            names = attachment.get("addedNames")
            self._deferred += names if isinstance(names, list) else []
        if attachment.get("type") == "queued_command" and attachment.get("prompt"):
            # Typed while the agent was at work, or the news that a background task has ended.
            self.conversation.add({"role": "user", "content": attachment["prompt"]}, time)
        else:
            for shown in as_objects(row.get("rendered")):
                self.conversation.add({"role": "system", "content": shown.get("content")})

    def _take_input(self, row: Json, time: float | None) -> None:
        conversation, content = self.conversation, row["message"]["content"]
        message = {"role": "user", "content": content}
        if row.get("isCompactSummary"):
            conversation.compact([message])
            return
        if conversation.is_typed(neutral := conversation.read([message])[0]):
            if row.get("isMeta") and not neutral.outputs:
                message["content"] = not_typed(neutral.text)
            else:
                self._go_back(row)
        conversation.add(message, time)

    def _go_back(self, row: Json) -> None:
        """A prompt that follows an earlier reply than the last is an edit or a rewind."""
        earlier = self._after.get(as_text(row.get("parentUuid")))
        if earlier and earlier.answered is not self.conversation.position.answered:
            self.conversation.rewind(earlier)

    def _take_reply(self, row: Json, time: float | None) -> None:
        conversation, message = self.conversation, row["message"]
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        step = conversation.position.answered
        if row.get("isApiErrorMessage"):
            status = as_integer(row.get("apiErrorStatus"))
            failed = conversation.fail("\n".join(text_parts(content)), status, time)
            failed.name = as_text(row.get("uuid"))
        elif message.get("model") == "<synthetic>":
            conversation.add({"role": "assistant", "content": blocks})
        elif step and step.reply and self._continues(step.reply, message):
            step.reply["content"] += as_objects(blocks)
            step.reply |= {key: v for key, v in message.items() if v and key != "content"}
        else:
            said = {"role": "assistant", "content": as_objects(blocks)}
            conversation.answer(message | said, [said], time).name = as_text(row.get("uuid"))

    def _declare_deferred(self, blocks: list[Json]) -> None:
        """A tool that is loaded on demand is missing from the recorded list, yet is no mistake."""
        step = self.conversation.position.answered
        if step and (tools := as_objects(step.fields.get("tools"))):
            listed = [tool.get("name") for tool in tools]
            for name in (block.get("name") for block in blocks):
                if name in self._deferred and name not in listed:
                    step.fields = step.fields | {"tools": [*step.fields["tools"], {"name": name}]}

    def _continues(self, reply: Json, message: Json) -> bool:
        """A tool may answer before the reply's next block is written."""
        waiting = self.conversation.read(list(self.conversation.position.waiting))
        same = bool(message.get("id")) and reply.get("id") == message["id"]
        return same and not any(map(self.conversation.is_typed, waiting))
