"""pydantic-ai on Azure, which picks its client by how AZURE_OPENAI_ENDPOINT ends."""

from pydantic_ai import Agent

print(Agent("azure:gpt-5-mini").run_sync("Go.").output)
