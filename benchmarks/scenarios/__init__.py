"""Simulated trials with known answers, analysed by the code that builds the report."""
