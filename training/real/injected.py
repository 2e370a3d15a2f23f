"""Separates a person's words from the text that a client sends in their name."""

import re

_QUERY = re.compile(r"<user_query>(.*?)</user_query>|## My request for Codex:(.*)", re.DOTALL)
# Clients' tags have a hyphen or an underscore, which tells them from pasted HTML.
_TAGGED_BLOCK = re.compile(r"<([a-z]+[-_][\w-]+)(?: [^>]*)?>.*?</\1>", re.DOTALL)
_WHOLE_MESSAGE_TAGS = ("<command-name>", "<cursor_commands>", "<task-notification>")
_CLIENT_OPENING = re.compile(
    r"""
    <[a-zA-Z][\w-]*[ >]
    | /[\w:-]+(\s|$)
    | \$[a-z][\w:-]+(\s|$)
    | \[(Request\ interrupted|Terminal\ |Image:\ |Image\ \#\d+\]$)
    | @agent\ (Continue|Try\ Again|Pause|Enable)
    | Caveat:\ The\ messages\ below
    | This\ session\ is\ being\ continued
    | (Implement\ the\ following|PLEASE\ IMPLEMENT\ THIS)\ (plan|PLAN)
    | (Implement\ the\ plan\.|Start\ implementation|Warmup|Tool\ loaded\.)$
    | Continue\ from\ where\ you\ left\ off\.$
    | (?s:.*)Implement\ the\ plan\ as\ specified,\ it\ is\ attached
    | Base\ directory\ for\ this\ skill
    | Unknown\ (skill|slash\ command):
    | (Stop\ hook\ feedback|Operation\ stopped\ by\ hook)
    | Another\ Claude\ session\ sent
    | Briefly\ inform\ the\ user\ about\ the\ task\ result
    | The\ user\ (just\ ran|has\ approved|wants\ to\ clarify)
    | \#\ AGENTS\.md\ instructions
    """,
    re.VERBOSE,
)


def own_words(text: str) -> str:
    """What the person typed; nothing for a command, its expansion or a client's notice."""
    if any(tag in text for tag in _WHOLE_MESSAGE_TAGS):
        return ""
    if query := _QUERY.search(text):
        text = query[1] or query[2] or ""
    text = _TAGGED_BLOCK.sub("", text).strip()
    return "" if _CLIENT_OPENING.match(text) else text
