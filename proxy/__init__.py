"""Records facts: relays agent traffic, assigns sessions to arms and keeps the log."""
