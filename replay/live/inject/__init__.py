"""Code that runs inside the agent. This folder goes on the agent's PYTHONPATH, so it needs only the standard library."""
