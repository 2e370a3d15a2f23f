"""Samples a private set of test cases from the log."""
