"""What became of each session's lines, as columns."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

import numpy as np

from analysis.inference import Floats
from analysis.trial import LineCounts, SessionOutcome


class Lines:
    """As they stood when `wait` had passed, so that old sessions and new ones compare."""

    def __init__(self, sessions: Sequence[SessionOutcome], wait: timedelta) -> None:
        size, seconds = len(sessions), wait.total_seconds()
        self.covered, self.pending = np.zeros((2, size), dtype=bool)
        self.left, self.committed, self.kept, self.edits, self.unfollowed = np.zeros((5, size))
        for row, session in enumerate(sessions):
            if work := session.work:
                due = session.started_at + seconds
                counts = work.at(due) if work.placed else LineCounts(due)
                self.covered[row], self.pending[row] = work.placed, work.known_until < due
                self.left[row], self.committed[row] = counts.left, counts.committed
                self.kept[row] = counts.kept
                self.edits[row], self.unfollowed[row] = work.edits, work.unfollowed_edits

    def share(self, fate: Literal["committed", "kept"]) -> Floats:
        """Of the session's own lines, so that writing more or fewer gains nothing.

        Writing none scores 0, or an arm could win by ducking the hard tasks. Where every line was
        written in a way that cannot be followed, the share is unknown.
        """
        known = self.covered & ((self.left > 0) | (self.unfollowed == 0))
        return np.where(known, getattr(self, fate) / np.maximum(self.left, 1), np.nan)
