"""From spans to runs: which spans are calls, which conversation each is in, and what its tools gave."""
