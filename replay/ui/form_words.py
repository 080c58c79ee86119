"""Rewords the library's messages for the page, which has boxes where the command line has flags."""

import re

from replay.commands.python_messages import QUOTED

PLACE = r"(\d+(?:\.\d+)?)"
# The longer of two phrases that begin alike comes first.
PHRASES = {
    r"--control needs something to compare: .*": "a control needs something to compare: make a change, or tick a guard",
    r"give an edit, or --at, --guard, --append-system or --model": "make a change, or tick a guard",
    r"forked with --model or --append-system": "forked with another model or system prompt",
    r"give it with --append-system": "add it to the system prompt, on the Change tab",
    r"give --model(?!-)": "only replay fork, in a terminal, can be told which",
    r"([Gg])ive --at TURN": r"\1ive the fork a turn to start at, on the Change tab",
    r"Give (?:the|your) agent's command after --": "Start replay ui with the agent's command",
    r"give (?:the|your) agent's command after --": "start replay ui with the agent's command",
    rf"the result with --set-result {PLACE}=TEXT": r"edit the result of call \1 too",
    rf"(?:the edit )?--set-args {PLACE}": r"the edit to the arguments of call \1",
    rf"(?:the edit )?--set-result {PLACE}": r"the edit to the result of call \1",
    r"(?:the edit )?--say (\d+)": r"the message before turn \1",
    r"--at (\d+)": r"the start at turn \1",
    r"a higher --max-forks": "more forks",
    r"(?<=, )(?:add|give|use) (--(?:budget|check|current|fork-turns|price))": r"start replay ui with \1",
}
QUOTE_OR_PHRASE = re.compile("|".join([QUOTED, *PHRASES]))
START_OPTION = re.compile(
    r"--(?:allow|budget|check|current|error-pattern|fork-turns|hook|ignore|ignore-field|jobs|keep-copies|model-host"
    r"|price|restore|shared-folder|text-calls|tools|upstream|workspace)(?![\w-])"
)


def in_form_words(message: str) -> str:
    """What a message quotes, from the user or a recording, stays as it is."""

    def reworded(found: re.Match[str]) -> str:
        for phrase, words in PHRASES.items():
            if whole := re.compile(phrase).match(message, found.start()):
                return whole.expand(words)
        return found[0]

    return QUOTE_OR_PHRASE.sub(reworded, message)


def start_options(message: str) -> list[str]:
    """The options in a message that only the start of `replay ui` can give."""
    return list(dict.fromkeys(START_OPTION.findall(message)))
