"""Guards where the user's agent ships: in its own loop, in a framework and in Claude Code. And the pytest plugin."""
