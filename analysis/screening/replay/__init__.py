"""Sends an eval set to arms and scores each one's next step. No command is ever run."""
