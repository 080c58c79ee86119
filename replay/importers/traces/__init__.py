"""The formats of traces, and what they share: spans, the payloads in them, and the way from spans to runs."""
