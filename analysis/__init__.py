"""Interprets the log: signals, per-session outcomes, inference and reports."""
