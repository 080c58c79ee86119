"""Pure functions of runs: apply guards, find spirals, compare, diff and score."""
