"""Runs, their entries, usage and prices: the values that every other folder works with."""
