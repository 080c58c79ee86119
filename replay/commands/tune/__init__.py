"""`tune`: the guards that suit a set of labelled runs."""
