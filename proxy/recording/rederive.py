"""Derives prompts and tool results again, after an upgrade or a new exit-code pattern."""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import structs
from sqlalchemy import delete, select, update

from proxy.masking import Masker
from proxy.protocols import PROTOCOLS, wire
from proxy.recording import extraction
from proxy.recording.recorder import Exchange, Recorder, content_hash
from proxy.store import sequence
from proxy.store.log import Log
from proxy.store.reader import LoggedResult, Session, read_bodies, read_sessions
from proxy.store.schema import TABLES

Patterns = Sequence[re.Pattern[str]]

_KEYED_TABLES = [TABLES[name] for name in ("tool_results", "prompts", "interventions")]


def read_current(log: Log, ids: Iterable[str], patterns: Patterns) -> Iterator[Session]:
    """The sessions as today's extractor would have logged them. The log is left as it is."""
    version = extraction.version(patterns)
    for session in read_sessions(log, ids):
        if any(logged.manifest and logged.turn.extractor != version for logged in session.turns):
            _derive_again(log, session, patterns)
        yield session


def _derive_again(log: Log, session: Session, patterns: Patterns) -> None:
    bodies = read_bodies(log, session)
    turns = {logged.turn.id: logged for logged in session.turns}
    seen, said = _held_by_pruned(log, session.id, turns.keys() - bodies.keys())
    for turn_id, kept in bodies.items():
        logged, turn = turns[turn_id], kept.turn
        request = PROTOCOLS[turn.api].read_request(kept.request)
        anchor = turns.get(turn.anchor_id or 0)
        asked = anchor.actions if anchor and (anchor.turn.id in bodies or request.state_ids) else []
        found = extraction.extract(turn, request, kept.answer, asked, patterns)
        turn.extractor, logged.actions = extraction.version(patterns), found.actions
        logged.results, typed = [], []
        for result, issued_by in (found.results[key] for key in found.results if key not in seen):
            code, command = wire.as_integer(result.exit_code), issued_by and result.command
            result = structs.replace(result, exit_code=code, command=command)
            logged.results.append(LoggedResult(result, issued_by))
        for text in (found.prompts[key] for key in found.prompts if key not in seen):
            digest = content_hash(turn.user_name, {"role": "user", "content": text})
            typed += [] if found.opening and digest in said else [text]
            said.add(digest)
        logged.human_text = "\n".join(typed).strip() if typed else None
        logged.repeats_prompt = found.opening and len(typed) < len(found.prompts)
        logged.interventions = [v for key, v in found.interventions.items() if key not in seen]
        seen.update(found.results, found.prompts, found.interventions)
    sequence.add_interventions(session.turns)


def _held_by_pruned(log: Log, session_id: str, pruned: set[int]) -> tuple[set[int], set[bytes]]:
    """The keys of those turns' facts, and the hashes of the prompts."""
    if not pruned:
        return set(), set()
    with log.transaction() as connection:
        results, prompts, interventions = (
            [row for row in connection.execute(query) if row.turn_id in pruned]
            for table in _KEYED_TABLES
            for query in [select(table).where(table.c.session_id == session_id)]
        )
    return {row.key for row in results + prompts + interventions}, {row.content for row in prompts}


def save_current(log: Log, patterns: Patterns) -> None:
    """Rewrites what an older extractor logged, since pruning takes the text that it came from."""
    version = extraction.version(patterns)
    turns = TABLES["turns"]
    outdated = turns.c.extractor.is_distinct_from(version) & turns.c.manifest.is_not(None)
    with log.transaction() as connection:
        stale = list(connection.scalars(select(turns.c.session_id).where(outdated).distinct()))
    # The text was masked when it was stored.
    recorder = Recorder(log, Masker(guess=False), patterns)
    for session in read_sessions(log, stale):
        bodies = read_bodies(log, session)
        for kept in bodies.values():
            request = PROTOCOLS[kept.turn.api].read_request(kept.request)
            recorder.add_extract(Exchange(kept.turn, request, kept.reply))
        with log.transaction() as connection:
            for table in (TABLES["tool_calls"], *_KEYED_TABLES):
                own = (table.c.session_id == session.id) & table.c.turn_id.in_(bodies)
                connection.execute(delete(table).where(own))
            recorder.take().write(connection)
            seen = turns.c.id.in_([logged.turn.id for logged in session.turns])
            connection.execute(update(turns).where(seen).values(extractor=version))
