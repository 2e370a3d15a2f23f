"""Reads the Claude Code and Codex transcripts that Entire saves as `full.jsonl`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from training.real.injected import own_words
from training.real.messages import Utterance

_SESSION_ID = re.compile(r'"(?:sessionId|id)": ?"([0-9a-f-]{36})"')
_REFUSAL = re.compile(r"The user doesn't want to proceed.*?the user said:\n(.*)", re.DOTALL)
_AFTER_REFUSAL = "\n\nNote: The user's next message"
_NOT_TYPED = ("isMeta", "isCompactSummary", "planContent", "sourceToolUseID")


def session_id(transcript: str) -> str | None:
    found = _SESSION_ID.search(transcript)
    return found[1] if found else None


def sessions(transcript: str) -> Iterator[list[Utterance]]:
    session: list[Utterance] = []
    for line in transcript.split("\n"):
        try:
            record = json.loads(line)
        except json.JSONDecodeError:
            # A checkpoint can catch the client in the middle of a line.
            continue
        if not isinstance(record, dict) or record.get("isSidechain"):
            continue
        if record.get("type") == "session_meta" and _run_by_program(record["payload"]):
            return
        if record.get("type") == "event_msg":
            session += _codex(record["payload"])
        elif record.get("type") in ("user", "assistant") and "message" in record:
            session += _claude_code(record)
    yield session


def _run_by_program(meta: dict[str, Any]) -> bool:
    return meta.get("source", "cli") not in ("cli", "vscode")


def _codex(event: dict[str, Any]) -> Iterator[Utterance]:
    if event.get("type") == "user_message":
        yield Utterance("person", own_words(event["message"]))
    elif event.get("type") == "agent_message":
        yield Utterance("assistant", event["message"])


def _claude_code(record: dict[str, Any]) -> Iterator[Utterance]:
    content = record["message"].get("content") or []
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    texts = [block["text"] for block in blocks if block.get("type") == "text"]
    if record["type"] == "assistant":
        if record["message"].get("model") != "<synthetic>":
            yield Utterance("assistant", " ".join(texts))
    elif _typed(record):
        for block in blocks:
            result = block.get("content")
            if isinstance(result, str) and (refusal := _REFUSAL.match(result)):
                texts.append(refusal[1].partition(_AFTER_REFUSAL)[0])
        yield Utterance("person", "\n".join(map(own_words, texts)))


def _typed(record: dict[str, Any]) -> bool:
    return (
        not any(record.get(flag) for flag in _NOT_TYPED)
        and (record.get("origin") or {}).get("kind", "human") == "human"
        and record.get("entrypoint") != "sdk-cli"
    )
