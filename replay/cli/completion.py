"""What the shell offers when Tab is pressed. Every command imports this, so the rest is loaded only when asked for."""

import os
import re
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

paths = click.Path().shell_complete
folders = click.Path(file_okay=False).shell_complete


def words(described: dict[str, str], typed: str) -> list["CompletionItem"]:
    from click.shell_completion import CompletionItem

    return [CompletionItem(word, help=text) for word, text in described.items() if word.startswith(typed)]


def guards(ctx: click.Context, parameter: click.Parameter, typed: str) -> list["CompletionItem"]:
    """The built-in guards, or else the file that holds one of the user's."""
    from replay.guards.spec import BUILT_IN, usage_of

    return words({name: usage_of(name) for name in BUILT_IN}, typed) or paths(ctx, parameter, typed)


def register_shells() -> None:
    """Make `--option=value` complete in each shell. Click's own classes expect a space there."""
    from click.shell_completion import BashComplete, CompletionItem, FishComplete, ZshComplete, add_completion_class

    class Bash(BashComplete):
        def get_completion_args(self) -> tuple[list[str], str]:
            """Bash hands over the `=` as a word of its own."""
            words, typed = super().get_completion_args()
            pairs = zip(["", *words], words, strict=False)
            return [word for before, word in pairs if not (word == "=" and before.startswith("--"))], typed

    class Zsh(ZshComplete):
        """Zsh would replace the whole word with the value. `compset` sets the option aside, and `-i` keeps it."""

        source_template = ZshComplete.source_template.replace(
            "    for type key descr in", "    compset -P 1 '--*='\n    for type key descr in"
        ).replace(" -U", ' -U -i "$IPREFIX"')

    class Fish(FishComplete):
        """Fish's own completion of a command that it does not know finds paths after an `=` too."""

        source_template = FishComplete.source_template.replace(
            "__fish_complete_path $metadata[2]", """complete --do-complete "'' "(commandline -ct)"""
        )

        def format_completion(self, item: CompletionItem) -> str:
            """Fish keeps only what matches the whole word."""
            option = re.match("--[^=]*=", os.environ["COMP_CWORD"])
            if option and item.type == "plain":
                item = CompletionItem(option[0] + item.value, help=item.help)
            return super().format_completion(item)

    for shell in (Bash, Zsh, Fish):
        add_completion_class(shell)
