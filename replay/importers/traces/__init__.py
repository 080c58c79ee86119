"""What the formats of traces share: spans, the payloads in them, and the way from spans to runs."""
