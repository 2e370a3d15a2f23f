"""Moves sessions between the log and files."""
