"""Reads transcripts and exports into the log."""
