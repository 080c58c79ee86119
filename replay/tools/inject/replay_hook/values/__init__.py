"""What a tool gives, as JSON for the cassette and back again."""
