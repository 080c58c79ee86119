"""The variables that give an agent its model's address and key.

Setting one changes some agents, so a recording sets none. It notes those that the agent had, and a play or a fork
fills the ones that are now missing.
"""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from replay.apis.bedrock import FIRST_REGION, AwsProvider, region_in
from replay.apis.providers import KEYS_OF_OTHERS, NO_TRACES, PROVIDERS, URL_VARIABLES, provider_of
from replay.engine.plan import Plan
from replay.model.entries import Exchange
from replay.model.run import Run, header_of
from replay.secrets.surroundings import command_line, settings_in_env_files

DUMMY_KEY = "replay-needs-no-key"
ANY_AGENTS = ("anthropic", "openai", "gemini", "bedrock")  # providers that need no address
# Signs that AWS's SDKs can find credentials that are not in variables.
AWS_FILES = ("credentials", "config")
AWS_LOGINS = (
    *("AWS_PROFILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
)


def agents_settings() -> dict[str, str]:
    """The address and key variables that an agent may find, in the environment or else in a `.env` file."""
    names = (*URL_VARIABLES, *KEYS_OF_OTHERS)
    found = [*os.environ.items(), *settings_in_env_files(command_line())]
    return {name: value for name, value in reversed(found) if name in names and value}


def variables_to_note(tape: Run | None) -> dict[str, str] | None:
    """What a new cassette's header says of its agent's variables. It holds no address and no key."""
    if tape:
        return header_of(tape).variables
    return {
        name: PROVIDERS[URL_VARIABLES[name]].path_in(value) if name in URL_VARIABLES else ""
        for name, value in sorted(agents_settings().items())
    }


def agent_variables(plan: Plan, run_url: str, served: Collection[str]) -> dict[str, str]:
    """What to set in the agent's environment. `served` are the providers that have an address under `run_url`."""
    if plan.tape is None:
        return {}
    noted, at_hand = header_of(plan.tape).variables, agents_settings()
    on_tape = {provider_of(exchange).name for exchange in plan.tape.all(Exchange) if exchange.request.is_model_call}
    if noted is None:
        missing = _as_once_set(on_tape, at_hand, plan.calls_model)
    else:
        missing = {name: path for name, path in noted.items() if name not in at_hand}
    variables = {
        name: f"{run_url}/{provider}{PROVIDERS[provider].path_in(missing[name])}"
        for name, provider in URL_VARIABLES.items()
        if name in missing and provider in served
    }
    if plan.calls_model and not plan.updates:
        return variables
    if plan.plays_a_log:  # the agent may speak any API
        on_tape = {name for name, each in PROVIDERS.items() if name in ANY_AGENTS or each.url_variable in at_hand}
    keys = [key for provider in on_tape for key in PROVIDERS[provider].keys_for_play]
    keys += [key for key in KEYS_OF_OTHERS if key in missing]
    if plan.updates:  # it needs no key for as long as it plays
        lost = _with_no_login(keys)
        return variables | (NO_TRACES if lost else {}) | dict.fromkeys(lost, DUMMY_KEY)
    if any(isinstance(PROVIDERS[provider], AwsProvider) for provider in on_tape):
        variables |= _aws_stand_ins(plan.lets_tools_run)
    return variables | NO_TRACES | dict.fromkeys(keys, DUMMY_KEY)


def _names_with_a_value() -> set[str]:
    return {name for name, value in (*os.environ.items(), *settings_in_env_files(command_line())) if value}


def _with_no_login(keys: Collection[str]) -> list[str]:
    """The key variables that are not set, and have no token in their place, such as ANTHROPIC_AUTH_TOKEN."""
    given = _names_with_a_value()
    with_token = {name.partition("_")[0] for name in given if name.endswith(("_AUTH_TOKEN", "_AD_TOKEN"))}
    return [key for key in keys if key not in given and key.partition("_")[0] not in with_token]


def _aws_stand_ins(tools_run: bool) -> dict[str, str]:
    """Keys and a region, so that AWS's SDKs need no login and no metadata service. Tools keep the user's own."""
    given = _names_with_a_value()
    has_login = not given.isdisjoint(AWS_LOGINS) or any((Path.home() / ".aws" / name).exists() for name in AWS_FILES)
    if tools_run and has_login:
        return {}
    variables: dict[str, str] = {}
    if "AWS_ACCESS_KEY_ID" not in given:
        variables |= dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), DUMMY_KEY)
    region = region_in(os.environ) or FIRST_REGION
    return variables | {name: region for name in ("AWS_REGION", "AWS_DEFAULT_REGION") if name not in given}


def _as_once_set(on_tape: Collection[str], at_hand: Mapping[str, str], is_live: bool) -> dict[str, str]:
    """The variables that formats 1 and 2 were recorded with. Some agents make other requests without them."""
    names = []
    for provider in map(PROVIDERS.__getitem__, ("anthropic", "openai", "gemini", "azure")):
        name = provider.url_variable
        # Ours would win over a gateway's address in a `.env` file, and lead the gateway's key to another host.
        if is_live and name in at_hand and not os.environ.get(name):
            continue
        # Where the address has no default, an agent may take the variable as a sign to use that provider.
        if provider.default_url or provider.name in on_tape or os.environ.get(name):
            names.append(name)
    return dict.fromkeys(names, "")
