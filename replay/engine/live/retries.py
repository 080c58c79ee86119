"""Who tries a failed call again: the agent, or else we, since no SDK retries once its stream has begun."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from replay.engine.conversations.tracking import Conversations
from replay.engine.ports import Sleep
from replay.engine.relay import Relay
from replay.engine.requests import AgentRequest
from replay.entries import Response

MAX_RETRIES = 2  # as in the SDKs
FIRST_WAIT_SECONDS = 0.5
MAX_WAIT_SECONDS = 60


class NoReply(Exception):
    """Leaves the engine's steps because an attempt failed. The agent gets this response, and may try again."""

    def __init__(self, response: Response) -> None:
        self.response = response


class Retries:
    """Keeps a request whose attempt failed ready for the next one."""

    def __init__(self, conversations: Conversations, sleep: Sleep | None) -> None:
        self._conversations = conversations
        self._sleep = sleep

    def pass_on(self, request: AgentRequest, failed: Response) -> NoReturn:
        """Leave the next attempt to the agent."""
        self._conversations.suspend(request)
        raise NoReply(failed)

    @contextmanager
    def waiting(self, request: AgentRequest) -> Iterator[None]:
        """For a wait in which the agent may hang up, and then try again."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, Exception):  # the task was cancelled
                self._conversations.suspend(request)
            raise

    async def wait(self, request: AgentRequest, failed: Response, relay: Relay) -> None:
        """Wait for an attempt of our own if the agent is in mid-stream. Otherwise pass the failure on."""
        seconds = wait_before_retry(failed, request.retries) if relay.hides(failed) else None
        if seconds is None or self._sleep is None:
            self.pass_on(request, failed)
        with self.waiting(request):
            await self._sleep(seconds)
        request.retries += 1
        request.incoming = request.incoming._replace(retry=True)


def wait_before_retry(response: Response, retries: int) -> float | None:
    """The seconds to wait after so many retries, or None to pass the failure on."""
    headers = dict(response.headers)
    if retries >= MAX_RETRIES or not _is_worth_retrying(response, headers.get("x-should-retry")):
        return None
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) / per_second) <= MAX_WAIT_SECONDS:
                return seconds
    return FIRST_WAIT_SECONDS * 2.0**retries


def _is_worth_retrying(response: Response, advice: str | None) -> bool:
    if response.status is None:
        return response.fault in ("broken", "unreachable")
    if advice in ("true", "false"):
        return advice == "true"
    return response.status in (408, 409, 429) or response.status >= 500
