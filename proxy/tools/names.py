"""What a tool does, judged by its name."""

import re
from functools import lru_cache
from typing import Literal

Purpose = Literal["shell", "poll", "read", "edit", "other"]

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_POLLS = {"write_stdin", "BashOutput", "TaskOutput", "command_status"}
_SHELLS = {"bash", "shell", "sh", "zsh", "powershell", "terminal", "exec", "command", "cmd"}
_NOT_SHELLS = {"slash", "kill", "sql", "query", "redis"}
_READERS = {
    *("read", "view", "cat", "open", "get", "fetch", "load", "show", "list", "ls", "download"),
    *("search", "grep", "glob", "find", "lookup", "editor", "web", "webfetch", "http", "browser"),
}
_EDITORS = {"patch", "edit", "write"}


@lru_cache(maxsize=1024)
def purpose(tool: str) -> Purpose:
    words = {word.lower() for word in _WORD.findall(tool.rpartition("__")[2][:200])}
    if tool in _POLLS:
        return "poll"
    if words & _READERS:
        return "read"
    if tool in ("run", "execute") or (words & _SHELLS and not words & _NOT_SHELLS):
        return "shell"
    return "edit" if words & _EDITORS else "other"
