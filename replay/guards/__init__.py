"""Guards: the interface, the built-in ones, `--guard` parsing, and the runner that drives them everywhere."""
