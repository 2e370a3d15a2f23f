"""Derives prompts and tool results again, after an upgrade or a new exit-code pattern."""

from sqlalchemy import delete, select, update

from proxy.config import Config
from proxy.masking import Masker
from proxy.protocols import PROTOCOLS
from proxy.recording import extraction
from proxy.recording.recorder import Exchange, Recorder
from proxy.store.log import Log
from proxy.store.reader import read_bodies, read_sessions
from proxy.store.schema import TABLES


def rederive(log: Log, config: Config) -> int:
    """Bring every turn whose text is kept up to this extractor. Returns the sessions changed."""
    patterns = config.tools.exit_code_patterns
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
            for table in (TABLES["tool_calls"], TABLES["tool_results"], TABLES["prompts"]):
                own = (table.c.session_id == session.id) & table.c.turn_id.in_(bodies)
                connection.execute(delete(table).where(own))
            recorder.write(connection)
            seen = turns.c.id.in_([logged.turn.id for logged in session.turns])
            connection.execute(update(turns).where(seen).values(extractor=version))
        recorder.clear()
    return len(stale)
