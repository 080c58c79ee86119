"""An agent with two tools and no SDK. `send` adds a line to the file that OUTBOX names, and posts it to MAIL_URL."""

import os
import urllib.request
from pathlib import Path

from bare_agent import loop


def read(path):
    with Path(os.environ["OUTBOX"]).with_suffix(".reads").open("a") as log:
        log.write(path + "\n")
    return f"the text of {path}"


def send(to):
    with Path(os.environ["OUTBOX"]).open("a") as outbox:
        outbox.write(to + "\n")
    try:
        if url := os.environ.get("MAIL_URL"):
            urllib.request.urlopen(url).close()
    except OSError as error:
        return f"Error: {error}"
    return f"sent to {to}"


def run_tool(name, args):
    return {"read": read, "send": send}[name](**args)


if __name__ == "__main__":
    loop(run_tool)
