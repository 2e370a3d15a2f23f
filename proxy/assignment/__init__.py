"""Draws a session's arm, and chooses the route for each of its requests."""
