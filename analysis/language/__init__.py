"""Reading what people type to their agents, with a small local model."""
