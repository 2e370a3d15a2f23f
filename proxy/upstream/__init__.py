"""Sends a request to a model, and carries the reply back."""
