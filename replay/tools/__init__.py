"""Holds an agent's tools, so that a replayed or refused call does not run."""
