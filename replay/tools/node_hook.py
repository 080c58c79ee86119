"""How a Node program is made to load our script, which brings its clients to the proxy."""

from pathlib import Path

SCRIPT = Path(__file__).parent / "inject" / "node" / "hook.cjs"


def node_options(own: str) -> str:
    """NODE_OPTIONS with the script first, so that the user's own scripts find the clients already changed."""
    quoted = str(SCRIPT).replace("\\", "\\\\").replace('"', '\\"')
    return f'--require "{quoted}" {own}'.strip()
