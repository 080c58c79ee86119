"""Runs a bisection, of a run's turns or of its files."""
