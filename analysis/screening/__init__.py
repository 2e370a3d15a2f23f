"""Tries a model on recorded cases before it meets real users."""
