"""What an import did."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Tally:
    files: Counter[str] = field(default_factory=Counter)  # by format
    sessions: set[str] = field(default_factory=set)  # those that are new or grew
    turns: int = 0
    known_turns: int = 0  # the log had them already
    forgotten: set[str] = field(default_factory=set)  # sessions that `netlift forget` erased
    damaged: int = 0  # lines, and files that broke off
    skipped_files: int = 0  # found in a folder, and not transcripts
    refused_files: int = 0  # named by the user, and not usable

    def count(self, session_id: str, turns: int) -> None:
        self.sessions.add(session_id)
        self.turns += turns
