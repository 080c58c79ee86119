import sys

from pydantic_ai import Agent

agent = Agent(sys.argv[1])


@agent.tool_plain
def read(path: str) -> str:
    """Read a file."""
    print("ran", path, file=sys.stderr)
    return "ERROR: try again" if path == "bad" else "some text"


print(agent.run_sync("Go.").output)
