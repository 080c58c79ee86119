"""What the reports share, in the terminal, in HTML and in JSON. Recorded text stays text in each."""
