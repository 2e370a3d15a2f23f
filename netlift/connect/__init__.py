"""Sets a client up for an experiment: the name that it asks for, and its settings files."""
