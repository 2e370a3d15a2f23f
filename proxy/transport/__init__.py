"""The one HTTP client that calls models, and which headers it passes on."""
