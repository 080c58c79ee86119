"""Agents' own logs, benchmark results, and plain lists of messages."""
