"""`diff`: where two runs first differ, and why."""
