"""Counts what transcripts hold, row by row, with nothing of netlift's."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Row = dict[str, Any]

_CLIENTS_OWN = re.compile(
    r"<[a-z]+[-_][a-z_-]+[ >]|</?image|\[Request interrupted|Caveat: |Operation stopped by hook"
    r"|Stop hook feedback|# AGENTS\.md|\[Image: "
)
_REASON = re.compile(
    r"The user doesn't want.*?(?:user said:\n|rejection: +)(?!The user wants to clarify)"
)
_PLAN = "Implement the following plan:"


class Count:
    """Each thing is kept under its own id, since files repeat each other."""

    def __init__(self) -> None:
        self.groups: list[set[str]] = []  # ids that belong to one session
        self.messages: dict[object, str] = {}
        self.calls: set[object] = set()
        self.tokens: dict[object, tuple[int, int]] = {}  # input with cache, and output
        self._plans: list[tuple[str, str, str, str]] = []
        self._starts: dict[str, str] = {}

    def totals(self) -> Counter[str]:
        for time, session, row_id, text in self._plans:
            # A plan is the first request only where the talk that led to it is missing.
            group = next(group for group in self.groups if session in group)
            if all(self._starts.get(other, time) >= time for other in group):
                self.messages[row_id] = text.removeprefix(_PLAN)
        return Counter(
            {
                "sessions": sum(not group.isdisjoint(self._starts) for group in self.groups),
                "human messages": len(self.messages),
                "tool calls": len(self.calls),
                "input tokens": sum(given for given, _ in self.tokens.values()),
                "output tokens": sum(written for _, written in self.tokens.values()),
            }
        )

    def add(self, path: Path) -> None:
        text = path.read_text(errors="replace")
        if path.suffix == ".jsonl" and not text.startswith("{\n"):
            rows = list(_rows(text))
            if any("payload" in row for row in rows):
                self._codex(rows, path.name)
            else:
                self._claude_code([row for row in rows if "sessionId" in row])
            return
        match json.loads(text):
            case {"trajectory_format": _, "messages": messages}:
                self._mini_swe_agent(messages, str(path))
            case {"info": {"id": name}, "messages": messages}:
                self._opencode(messages, name)
            case [{"traj": _}, *_] as runs:
                for number, run in enumerate(runs):
                    self._chat(run["traj"], f"{path}:{number}")
            case [{"role": _}, *_] as messages:
                self._cline(messages, str(path))

    def _session(self, *names: str, start: str | None = "") -> None:
        group = set(names).union(*(g for g in self.groups if not g.isdisjoint(names)))
        self.groups = [g for g in self.groups if g.isdisjoint(names)] + [group]
        if start is not None:
            self._starts[names[0]] = min(start, self._starts.get(names[0], start))

    def _claude_code(self, rows: list[Row]) -> None:
        rows = [row for row in rows if row.get("type") in ("user", "assistant")]
        if rows and "Warmup" in str(rows[0]["message"]["content"])[:40] and rows[0]["isSidechain"]:
            return
        main = [row for row in rows if not row.get("isSidechain")]
        replies = [row for row in main if row["type"] == "assistant"]
        known = len(self.messages)
        names = [row["sessionId"] for row in main] + [row["uuid"] for row in replies]
        names += [f"slug {row['slug']}" for row in main if row.get("slug")]
        for row in rows:
            message = row["message"]
            content = message["content"]
            blocks = [{"text": content}] if isinstance(content, str) else content
            if row["type"] == "assistant":
                self.calls.update(b["id"] for b in blocks if b.get("type") == "tool_use")
                used = message.get("usage", {})
                given = sum(n for key, n in used.items() if key.endswith("input_tokens") and n)
                counts = (given, used.get("output_tokens", 0))
                self.tokens[message["id"]] = max(counts, self.tokens.get(message["id"], counts))
            elif not any(map(row.get, ("isSidechain", "isMeta", "isCompactSummary"))):
                for position, block in enumerate(blocks):
                    text = block.get("text", "").strip()
                    if reason := _REASON.match(result := str(block.get("content"))):
                        self.messages[block["tool_use_id"]] = result[reason.end() :]
                    elif text.startswith(_PLAN):
                        self._plans.append((row["timestamp"], row["sessionId"], row["uuid"], text))
                        names += re.findall(r"([0-9a-f-]{36})\.jsonl", text[-1000:])
                    elif text.startswith("<command-message>"):
                        self.messages[row["uuid"]] = re.findall(r">([^<]+)</command-", text)[-1]
                    elif text and not _CLIENTS_OWN.match(text):
                        self.messages[row["uuid"], position] = text
        if replies or len(self.messages) > known:
            self._session(*names, start=(replies or main)[0]["timestamp"])

    def _codex(self, rows: list[Row], name: str) -> None:
        totals: Row = {}
        for number, row in enumerate(rows):
            item = row["payload"]
            if item.get("type") == "user_message":
                self._session(name)
                self.messages[name, number] = item["message"]
            elif item.get("type", "").endswith("_call"):
                self.calls.add((name, number))
            elif item.get("type") == "token_count" and item.get("info"):
                totals = item["info"]["total_token_usage"]
        self.tokens[name] = totals.get("input_tokens", 0), totals.get("output_tokens", 0)

    def _mini_swe_agent(self, messages: list[Row], name: str) -> None:
        self._session(name)
        self.messages[name] = messages[1]["content"].split("description:", 1)[-1]
        for number, message in enumerate(messages):
            if message["role"] == "assistant":
                if "```bash" in (message["content"] or ""):
                    self.calls.add((name, number))
                used = message["extra"]["response"]["usage"]
                self.tokens[name, number] = used["prompt_tokens"], used["completion_tokens"]

    def _opencode(self, messages: list[Row], name: str) -> None:
        self._session(name)
        for message in messages:
            for part in message["parts"]:
                if part["type"] == "tool":
                    self.calls.add(part["id"])
                elif part["type"] == "step-finish":
                    used = part["tokens"]
                    given = used["input"] + sum(used["cache"].values())
                    self.tokens[part["id"]] = given, used["output"]
                elif message["info"]["role"] == "user" and not part.get("synthetic"):
                    self.messages |= {part["id"]: part["text"]} if "text" in part else {}

    def _cline(self, messages: list[Row], name: str) -> None:
        self._session(name)
        for number, message in enumerate(messages):
            if used := message.get("metrics", {}).get("tokens"):
                self.tokens[name, number] = used["prompt"] + used["cached"], used["completion"]
            for block in message["content"]:
                if block["type"] == "tool_use":
                    self.calls.add(block["id"])
                elif typed := re.match(r"<(task|feedback)>(.*)</\1>", block.get("text", ""), re.S):
                    self.messages[name, number] = typed[2]

    def _chat(self, messages: list[Row], name: str) -> None:
        self._session(name)
        for number, message in enumerate(messages):
            if message["role"] == "user":
                self.messages[name, number] = message["content"]
            self.calls.update(
                (name, number, n) for n, _ in enumerate(message.get("tool_calls") or ())
            )


def _rows(text: str) -> Iterator[Row]:
    for line in text.split("\n"):
        try:
            yield json.loads(line)
        except ValueError:
            continue
