"""Watches running experiments.

Checks are pure: each looks at requests or sessions and returns `Findings`. `guardrails` turns
those into the next epoch and its alerts, and `rounds` does the reading and writing. The monitor
keeps no state but the log's epochs and alerts, so it may be restarted, or run twice.
"""
