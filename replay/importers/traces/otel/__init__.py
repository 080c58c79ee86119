"""OpenTelemetry spans, with the attributes of GenAI, OpenInference or a framework."""
