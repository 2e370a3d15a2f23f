"""Rebuilds and scores the local classifier. Not part of the installed package."""
