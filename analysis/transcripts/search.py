"""Finds sessions by their id, a phrase that was typed, a command that was run, or a commit."""

from sqlalchemy import select

from analysis.text import printable
from proxy.errors import NetliftError
from proxy.store.log import Log
from proxy.store.reader import read_contents
from proxy.store.schema import TABLES

LONGEST_SEARCH = 500
_SHORTEST_HASH = 7
_COMMITS = TABLES["session_commits"].c
_PROMPTS_AT_ONCE = 2_000
_TURNS, _CALLS, _PROMPTS = (TABLES[name].c for name in ("turns", "tool_calls", "prompts"))


def search(log: Log, text: str) -> set[str]:
    """The ids of the sessions that hold `text`, in any case. Pruned text is not found."""
    if len(text) > LONGEST_SEARCH:
        raise NetliftError(f"a search can have at most {LONGEST_SEARCH} characters")
    text = printable(text).strip()
    named = select(_TURNS.session_id).where(
        _TURNS.session_id.istartswith(text, autoescape=True) | (_TURNS.label == text)
    )
    ran = select(_CALLS.session_id).where(_CALLS.command.icontains(text, autoescape=True))
    made = select(_COMMITS.session_id).where(_COMMITS.hash.istartswith(text, autoescape=True))
    by_hash = [made] if len(text) >= _SHORTEST_HASH else []
    with log.transaction() as connection:
        found: set[str] = set(connection.scalars(named.union(ran, *by_hash)))
    return found | _typed(log, _folded(text))


def _typed(log: Log, phrase: str) -> set[str]:
    """Messages are stored compressed, so the database cannot search them."""
    kept = select(_PROMPTS.session_id, _PROMPTS.content).where(
        _PROMPTS.turn_id == _TURNS.id, _TURNS.manifest.is_not(None)
    )
    found = set()
    with log.transaction() as connection:
        for rows in connection.execute(kept).partitions(_PROMPTS_AT_ONCE):
            contents = read_contents(connection, {digest for _, digest in rows})
            fitting = {d for d, c in contents.items() if phrase in _folded(c.get("content", ""))}
            found |= {session_id for session_id, digest in rows if digest in fitting}
    return found


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())
