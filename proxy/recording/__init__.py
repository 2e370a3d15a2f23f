"""Writes turns to the log, behind the reply."""
