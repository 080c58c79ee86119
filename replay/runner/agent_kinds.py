"""What can be done about an agent's tools, by how the agent is started."""

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

PYTHON = re.compile(r"(?<![\w.-])(?:python[\d.]*|pypy3?|uvx?|poetry|pipenv|pdm|hatch|pytest)(?![\w/-])|\.py\b")
SCRIPT_BYTES = 4096


def may_be_python(command: Sequence[str]) -> bool:
    """Whether a hook may reach the agent: its command names Python, or a script that does."""
    words = list(command)
    scripts = [
        *(shutil.which(word) or word for word in words[:1]),
        *(word for word in words[1:] if word.endswith(".sh")),
    ]
    for script in scripts:
        with suppress(OSError, ValueError):
            if Path(script).is_file():
                with Path(script).open("rb") as file:
                    start = file.read(SCRIPT_BYTES)
                words += [start.decode(errors="replace")] if start.startswith(b"#!") or script.endswith(".sh") else []
    return any(map(PYTHON.search, words))


class NotOurChild(NamedTuple):
    """Why an agent that replay does not start has no sandbox."""

    cause: str
    way_to_start_it: str

    @property
    def remedy(self) -> str:
        from replay.runner.sandbox import obstacle

        return "" if obstacle() else self.way_to_start_it


IN_THIS_PROCESS = NotOurChild(
    "the agent runs in this process", "Start the agent with `replay play CASSETTE -- COMMAND`."
)
STARTED_BY_THE_USER = NotOurChild(
    "replay does not start the agent", "Put the agent's command at the end, as in `-- node agent.mjs`."
)
