"""What coding agents vary from one run to the next. `play`, `fork` and `diff` count none of it as a difference.

Their session ids also travel in headers, but the only header that is compared is the one with beta flags.
"""

from typing import NamedTuple

from replay.model.run import Run

DATE = r"\d{4}-\d\d-\d\d"
CODEX_NOTES = "internal_chat_message_metadata_passthrough"
# Gemini CLI and Qwen Code list the folder as they start, and that comes to hold the cassette itself.
FOLDER_LISTING = r"Showing up to \d+ items.*\n\n.*(?:\n[│ ]*[├└]───.*)*"
PROCESS_GROUP = r"Process Group PGID: \d+"


class CodingAgent(NamedTuple):
    """An agent whose users cannot change what it sends."""

    name: str
    signs: tuple[str, ...]  # its system prompt holds one of these
    fields: tuple[str, ...] = ()  # of a request, as in "metadata.user_id". Its history is "messages[]" in any API
    texts: tuple[str, ...] = ()  # patterns. Each holds the agent's own words, so that a date in a task still counts


CODING_AGENTS = (
    CodingAgent(
        "Claude Code",
        signs=("You are Claude Code, Anthropic's official CLI", "built on Anthropic's Claude Agent SDK"),
        fields=("metadata.user_id",),
        texts=(
            rf"Today's date is (?:now )?{DATE}",
            r"cc_version=[\w.]+",  # it ends in a digest of the task
            r"\bcch=\w+;",
            r"OS Version: .*",
            r"Current branch: .*\n\nMain branch \(.*(?:\n.*){0,400}?\n\nRecent commits:(?:\n[0-9a-f]{7,} .*)*",
        ),
    ),
    CodingAgent(
        "Codex",
        signs=("You are Codex", "running in the Codex CLI"),
        fields=(
            "prompt_cache_key",
            "client_metadata",
            "system[].id",
            "messages[].id",
            f"system[].{CODEX_NOTES}",
            f"messages[].{CODEX_NOTES}",
        ),
        texts=(
            rf"<current_date>{DATE}</current_date>",
            r"<timezone>[^<\n]*</timezone>",
            r"Chunk ID: \w+",
            r"Wall time:? [\d.]+ seconds",
            r'"chunk_id":"\w+"',
            r'"wall_time_seconds":[\d.e-]+',
        ),
    ),
    CodingAgent(
        "Gemini CLI",
        signs=("You are Gemini CLI", "interactive CLI agent specializing in software engineering tasks. Your primary"),
        texts=(
            r"Today's date is .{1,80} \(formatted according to the user's locale\)",
            r"\.gemini/tmp/[\w-]+",  # named after the folder, so a copy has another
            FOLDER_LISTING,
            PROCESS_GROUP,
            r"Background PIDs: [\d, ]+",
            r"Command moved to background \(PID: \d+\)",
        ),
    ),
    CodingAgent(
        "Qwen Code",
        signs=("You are Qwen Code",),
        texts=(
            r"(?:Today's date is|The current date is:) \w+day, \w+ \d\d?, \d{4}",
            r"The current month is \w+ \d{4}",
            r"(?<=Context from: )(?:\.\./)+.*",  # the way from the folder to a file above it, or in the home folder
            r"git: Current branch: .*(?:\ngit: .*)*",
            FOLDER_LISTING,
            PROCESS_GROUP,
        ),
    ),
    CodingAgent(
        "opencode",
        signs=("\n  Workspace root folder: ",),  # the rest of its prompt depends on the model
        texts=(r"Today's date: \w{3} \w{3} \d\d \d{4}",),
    ),
)


def coding_agents_in(*runs: Run) -> list[CodingAgent]:
    """The coding agents that made any of these runs' requests."""
    prompts = {turn.setup.system for run in runs for turn in run.turns if turn.setup}
    return [agent for agent in CODING_AGENTS if any(sign in prompt for sign in agent.signs for prompt in prompts)]
