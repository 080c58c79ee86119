"""Finds secrets, takes them out of all that `replay` writes, and puts them back for a play or a fork."""
