"""What a single fork, an experiment and a bisection share: making forks, watching over them, and grading them."""
