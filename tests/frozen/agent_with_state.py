"""The agent of format-1-state.jsonl, which holds this file's digest, so it must not change."""

import time
from pathlib import Path

import talk


def read(path, started):
    Path("ran").touch()
    if path == "gone":
        raise FileNotFoundError(2, "No such file", path)
    return f"the text of {path}", False


def run_tool(name, args):
    try:
        return repr(read(args["path"], time.time()))
    except FileNotFoundError as error:
        return f"{error.args} {error.filename}"


print(talk.agent(run_tool)[-1][0])
