"""Checks an import of real transcripts against a count that shares no code with it."""
