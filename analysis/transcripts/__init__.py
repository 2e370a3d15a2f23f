"""Sessions for a person to read: the list of them, and each one with its signals."""

from analysis.transcripts.transcript import Transcript, TranscriptEntry, read_transcripts

__all__ = ["Transcript", "TranscriptEntry", "read_transcripts"]
