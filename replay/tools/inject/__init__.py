"""Code that runs inside the agent. It goes on the agent's PYTHONPATH, and needs only the standard library."""
