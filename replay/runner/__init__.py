"""Runs an agent: the proxy that it calls, its process, and its files."""
