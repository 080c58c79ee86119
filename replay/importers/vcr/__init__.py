"""vcrpy's cassettes, read and written."""
