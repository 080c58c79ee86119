"""Writes the part of commands.md that comes from --help."""

from pathlib import Path

from click.testing import CliRunner

from replay.cli import COMMANDS, main

PAGE = Path(__file__).with_name("commands.md")
MARK = "<!-- The rest is written by generate.py. -->\n"


def page() -> str:
    helps = {
        name: CliRunner().invoke(main, [name, "--help"], prog_name="replay", terminal_width=110) for name in COMMANDS
    }
    sections = (f"\n## {name}\n\n```text\n{done.output}```\n" for name, done in helps.items())
    return PAGE.read_text().partition(MARK)[0] + MARK + "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
