"""Results for the terminal, as JSON and as HTML. Recorded text stays text in each."""
