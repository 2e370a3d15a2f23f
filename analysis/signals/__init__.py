"""From the log to one outcome for each session.

A `Scope` is the part of a session that counts. Its text yields `Evidence` and the classifier's
readings, which hold no text and are stored, so an outcome can be derived again after pruning.
Outcomes are cached under a stamp of all that went into them.
"""

from analysis.signals.loading import (
    load_trial,
    load_unenrolled,
    read_follow_ups,
    refresh,
    stored_readings,
)

__all__ = ["load_trial", "load_unenrolled", "read_follow_ups", "refresh", "stored_readings"]
