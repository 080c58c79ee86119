"""Guards: the interface, the built-in ones, `--guard` parsing, and the session that asks them everywhere."""
