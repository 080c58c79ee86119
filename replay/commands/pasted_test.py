"""The pytest test that `play` prints for a cassette which it has made from a log."""

import re
from contextlib import suppress
from pathlib import Path

from replay.commands.options import Options
from replay.engine.outcome import Outcome
from replay.secrets.redaction import known_secrets

# The options that the cassette does not remember.
CARRIED_OVER = ("tools", "allow", "ignore", "ignore_fields", "restore", "model_hosts")


def pasted_test(outcome: Outcome, options: Options) -> str:
    """A whole test file, for a pytest that is started in the current folder."""
    cassette, run = outcome.output or "", outcome.run
    act = next((action for action in outcome.actions if action.acts), None)
    given: dict[str, object] = {"guards": options.guard_names}
    if options.guards:
        given["expect"] = "acts" if act else "quiet"
    given |= {name: getattr(options, name) for name in CARRIED_OVER}
    given |= {"price": options.price, "status": outcome.exit_status}
    arguments = [_literal(_from_here(cassette)), _literal(options.command)]
    arguments += [f"{name}={_literal(value)}" for name, value in given.items() if value]
    if act:
        check = f"assert next(action.turn for action in played.actions if action.acts) == {act.turn}"
    else:
        check = f"assert len(played.run.turns) == {len(run.turns)}"
    name = re.sub(r"[^a-z0-9]+", "_", Path(cassette).stem.lower()).strip("_") or "cassette"
    call = ["played = replay.play_command(", *(f"    {argument}," for argument in arguments), ")"]
    return "\n".join(["import replay", "", "", f"def test_{name}():", *(f"    {line}" for line in (*call, check))])


def _from_here(path: str) -> str:
    with suppress(ValueError):
        return str(Path(path).relative_to(Path.cwd()))
    return path


def _literal(value: object) -> str:
    """Python for a value, in ASCII and on one line, so that no text can become code or steer a terminal."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    if not isinstance(value, str):
        return repr(value)
    text = known_secrets().scrub(value)
    return ascii(str(text)) if '"' in text else f'"{ascii(str(text))[1:-1]}"'
