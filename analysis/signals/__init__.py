"""From the log to one outcome for each session.

A `Scope` is the part of a session that counts. Its text yields `Evidence` and the classifier's
readings, which hold no text and are stored, so an outcome can be derived again after pruning.
Outcomes are cached under a stamp of all that went into them.
"""

from analysis.signals.commands import UNSAFE, command_findings
from analysis.signals.loading import (
    load_trial,
    load_unenrolled,
    read_follow_ups,
    refresh,
    stored_readings,
)
from analysis.signals.transcript import Entry, Transcript, read_transcripts

__all__ = [
    "UNSAFE",
    "Entry",
    "Transcript",
    "command_findings",
    "load_trial",
    "load_unenrolled",
    "read_follow_ups",
    "read_transcripts",
    "refresh",
    "stored_readings",
]
