"""Finds the session that a request belongs to, and leaves links for the next request."""
