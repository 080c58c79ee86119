"""What coding agents vary from one run to the next. `play`, `fork` and `diff` count none of it as a difference.

Their session ids also travel in headers, but the only header that is compared is the one with beta flags.
"""

from collections.abc import Sequence
from typing import NamedTuple

from replay.model.run import Run
from replay.model.turns import Setup

DATE = r"\d{4}-\d\d-\d\d"
UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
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
    notices: tuple[str, ...] = ()  # patterns for what it tells the model whenever it happens, and so at any turn
    asides: tuple[str, ...] = ()  # the system prompt of a call beside the task holds one of these. See asides.py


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
            r"Current branch: \S*\n\nMain branch \(.*(?:\n.*){0,400}?\n\nRecent commits:(?:\n[0-9a-f]{7,} .*)*",
            r"(?:agentId: |SendMessage with to: '|in background with ID: )\w+",
            r"<usage>\w+_tokens: \d+|\nduration_ms: \d+",
            r"<total_tokens>\d+ tokens left",
            r"has been updated successfully\.(?: \(file state is current.{1,60}?\))?",  # it is not, after skipped turns
            rf"/{UUID}/(?:tasks|tool-results|scratchpad)\b[\w./-]*",
        ),
        notices=(
            r"(?:<system-reminder>\n)?\[SYSTEM NOTIFICATION - NOT USER INPUT\]\n"
            r"(?:.*\n){1,400}?</task-notification>(?:\n</system-reminder>)?",
            r"The user hasn't heard from you in a while\..*",
        ),
        asides=("You are naming a coding session",),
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
            r'"wall_time_seconds":[\d.e-]+(?:,"session_id":\d+)?',
            r"Process running with session ID \d+",
            r'"original_token_count":\d+|Original token count: \d+',  # it would hide the output that changed
        ),
        notices=(r"<command_sessions>[^<]*</command_sessions>",),
    ),
    CodingAgent(
        "Gemini CLI",
        signs=("You are Gemini CLI", "interactive CLI agent specializing in software engineering tasks. Your primary"),
        texts=(
            # It lists its skills in the order in which their files happen to be read.
            r"<available_skills>\n(?:.*\n){1,2000}?</available_skills>",
            r"specialized agent skill by name \(Available: [^)]*\)",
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
        texts=(r"Today's date: \w{3} \w{3} \d\d \d{4}", r'<task id="ses_\w+"'),
        asides=("You are a title generator",),
    ),
)


def coding_agents_in(*runs: Run) -> list[CodingAgent]:
    """The coding agents that made any of these runs' requests."""
    prompts = {turn.setup.system for run in runs for turn in run.turns if turn.setup}
    return [agent for agent in CODING_AGENTS if any(sign in prompt for sign in agent.signs for prompt in prompts)]


def aside_kind(agents: Sequence[CodingAgent], setup: Setup | None) -> str | None:
    """The sign by which a call is beside the task, if it is. One that offers tools never is."""
    if setup is None or setup.tools:
        return None
    return next((sign for agent in agents for sign in agent.asides if sign in setup.system), None)
