"""The agent of a fork with no command. It answers calls from the recording, and never runs a tool."""

import os
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from typing import TYPE_CHECKING

from replay.apis import DIALECTS, dialect_for
from replay.apis.base import Dialect
from replay.apis.http import framing_of, response_body
from replay.apis.providers import provider_of
from replay.apis.text_calls import NOTATIONS
from replay.engine.engine import Engine
from replay.engine.live import wait_before_retry
from replay.engine.model_history import user_message
from replay.engine.offline import incoming_for
from replay.engine.outcome import Outcome
from replay.engine.plan import Plan
from replay.engine.ports import Interrupted
from replay.engine.tape import RecordedRequest
from replay.errors import InputError, UpstreamError, UsageError
from replay.model.builder import calls_in
from replay.model.entries import Exchange, Response
from replay.model.run import Run
from replay.model.turns import IN_TEXT, ToolCall
from replay.runner.child import Interruption
from replay.runner.cloud_logins import with_login
from replay.runner.log_tape import LacksError, tape_of
from replay.runner.proxied_run import ProxiedRun, Setting
from replay.runner.url_variables import DUMMY_KEY
from replay.values import Object, clip, dumps, group_by, utf8

if TYPE_CHECKING:
    import anthropic

TIMEOUT_SECONDS = 600
# No host and no way up, so that a cassette cannot lead a key away from its provider's base URL.
PLAIN_PATH = re.compile(r"(?:/+\w(?:[\w.:@~-]|%[0-9A-Fa-f]{2})*)+/?(?:\?[ -\"$-~]*)?", re.ASCII)
NOT_RUN = "Observation: [replay] This call did not run."  # an edit takes its place before the model gets it


def run_builtin(plan: Plan, setting: Setting) -> Outcome:
    """Run a plan that `forkable` gave, with the built-in agent."""
    assert plan.tape is not None
    for exchange in _model_calls(plan.tape):
        check_route(exchange, setting.upstreams, plan.tape.source)
    run = ProxiedRun(plan, setting, agent_runs_tools=False)
    run.start()
    interruption = setting.interruption or Interruption()
    try:
        with (
            closing(Client(run.urls, run.upstreams, may_pause=setting.pause is not None)) as client,
            interruption.told_to(lambda _: run.interrupt()),
        ):
            agent = Agent(run.engine, client, plan.tape)
            agent.run()
    except KeyboardInterrupt:
        return run.finish(130, interrupted=True)
    if interruption.number or isinstance(run.engine.error, Interrupted):
        return run.finish(130, interrupted=True)._replace(problem=None)
    outcome = run.finish()
    return outcome._replace(
        problem=outcome.problem or agent.failure,
        notes=(*outcome.notes, *filter(None, [agent.note])),
        lacks_result=agent.lacks_result,
    )


def forkable(plan: Plan) -> tuple[Plan, list[str]]:
    """The plan with a tape that the built-in agent can follow, and where that tape is not as the run was."""
    run = plan.tape
    assert run is not None
    if plan.at is None and not plan.guards and not plan.has_changes:
        raise UsageError(
            "with no command nothing can differ, so give an edit, or --at, --guard, --append-system or --model"
        )
    try:
        tape, gaps = (run, []) if run.first(Exchange) else tape_of(run, plan.model, plan.text_calls)
        _check(tape)
    except LacksError as error:
        raise UsageError(f"{run.source} cannot be forked without its agent: {error}") from None
    _check_new_calls(plan, tape)
    return plan._replace(tape=tape), [f"{run.source} {gap}" for gap in gaps]


def _model_calls(tape: Run) -> list[Exchange]:
    return [each for each in tape.all(Exchange) if each.request.is_model_call]


def _check(tape: Run) -> None:
    requests = [each.request for each in _model_calls(tape)]
    if not requests:
        raise LacksError("it has no model call")
    if any(DIALECTS[request.api].names_mcp_servers(request.settings) for request in requests):
        raise LacksError("it names MCP servers, whose tools the provider would run")


def _check_new_calls(plan: Plan, tape: Run) -> None:
    known = {call.signature for call in tape.calls if call.result is not None and not call.refused}
    given = {edit.place for edit in plan.edits if edit.change == "result"}
    for edit in plan.edits:
        if edit.change == "args" and edit.place not in given:
            call = ToolCall(tape.turns[edit.turn - 1].calls[edit.call or 0].name, edit.args)
            if call.signature not in known:
                raise UsageError(
                    f"--set-args {edit.place}: with no command no tool runs, and the recording has no result for "
                    f"{call}. Give the agent's command after --, or the result with --set-result {edit.place}=TEXT"
                )


# How the built-in agent reaches the proxy, and with whose key.


def _path_of(exchange: Exchange) -> str:
    return exchange.path or provider_of(exchange).path_of(exchange.request.target)


def check_route(exchange: Exchange, upstreams: Mapping[str, str], source: str) -> None:
    """Raise unless a call like this one can be made live."""
    provider, dialect, path = provider_of(exchange), DIALECTS[exchange.request.api], _path_of(exchange)
    if not PLAIN_PATH.fullmatch(path) or dialect_for(f"POST {provider.common_path(path)}") is not dialect:
        raise InputError(f"{source} has a model call to {path!r:.100}, which is no path of {dialect.title}")
    if provider.name not in upstreams:
        raise UsageError(f"a fork calls {provider.title}, so set {provider.url_variable}, or give --upstream")
    credentials = provider.credentials(with_login(provider, upstreams[provider.name]), dialect)
    if not credentials and provider.needs_key(upstreams[provider.name]):
        raise UsageError(f"a fork calls the model, so set {provider.key_variable}, or give --upstream")
    if not all(value.isascii() and value.isprintable() and value == value.strip() for value in credentials.values()):
        raise UsageError(f"the key for {provider.title} has a stray character. Check {provider.key_variable}")


class Client:
    """Sends the built-in agent's requests to the proxy, and retries them as an agent's SDK would."""

    def __init__(self, urls: Mapping[str, str], upstreams: Mapping[str, str], may_pause: bool = False) -> None:
        self._urls, self._upstreams = urls, upstreams
        self._timeout = None if may_pause else TIMEOUT_SECONDS
        self._anthropic: anthropic.Anthropic | None = None

    def close(self) -> None:
        if self._anthropic:
            self._anthropic.close()

    def ask(self, like: Exchange, body: Object) -> Object:
        """The reply to a body that is sent as a recorded request was. Raises UpstreamError if there is none."""
        provider, dialect = provider_of(like), DIALECTS[like.request.api]
        path, sent = provider.to_wire(provider.with_key(_path_of(like), os.environ), body)
        credentials = provider.credentials(with_login(provider, self._upstreams[provider.name]), dialect)
        headers = credentials or provider.credentials({provider.key_variable: DUMMY_KEY}, dialect)
        headers["Content-Type"] = "application/json"
        if provider.beta_header and like.betas:
            headers[provider.beta_header] = like.betas
        post = self._post_to_anthropic if provider.name in ("anthropic", "foundry", "bedrock-mantle") else self._post
        status, content = post(self._urls[provider.name] + path, sent, headers)
        if status is None:
            raise UpstreamError("the model's server broke off, or took too long")
        if status >= 300:
            answer = clip(content.decode(errors="replace"), 300)
            raise UpstreamError(f"the model's server answered with an error: {status} {answer}")
        reply = dialect.reply_in(Response(200, body=response_body(content)))
        stream_type = provider.stream_type or dialect.stream.content_type
        if reply is None and (framing := framing_of([("content-type", stream_type)])):
            reply = dialect.reply_in(Response(200, events=framing.read(content)))
        if reply is None:
            raise UpstreamError(f"the model's server gave no whole reply in {dialect.title}")
        return reply

    def _post_to_anthropic(self, url: str, body: Object, headers: dict[str, str]) -> tuple[int | None, bytes]:
        """Post with Anthropic's SDK, which adds the API's version and the user's own headers. It is slow to load."""
        import anthropic

        if self._anthropic is None:
            # Given a key, the SDK looks for no credentials of its own. This one is never sent.
            direct = anthropic.DefaultHttpxClient(trust_env=False)
            self._anthropic = anthropic.Anthropic(
                base_url=url, api_key=DUMMY_KEY, timeout=self._timeout, http_client=direct
            )
        sent = dict.fromkeys([*self._anthropic.auth_headers, "Authorization"], anthropic.Omit()) | headers
        try:
            return 200, self._anthropic.post(url, cast_to=bytes, body=body, options={"headers": sent})
        except anthropic.APIStatusError as error:
            return error.status_code, error.response.content
        except anthropic.APIConnectionError:
            return None, b""

    def _post(self, url: str, body: Object, headers: dict[str, str]) -> tuple[int | None, bytes]:
        """The status and content of the last attempt. One that broke off has no status."""
        host, _, path = url.removeprefix("http://").partition("/")
        retries = 0
        while True:
            # The proxy tells a retry and a time-out by the headers that the SDKs send.
            marks = {"x-stainless-retry-count": str(retries), "x-stainless-read-timeout": str(self._timeout)}
            try:
                with closing(HTTPConnection(host, timeout=self._timeout)) as connection:
                    connection.request("POST", f"/{path}", utf8(dumps(body)), headers | marks)
                    answer = connection.getresponse()
                    content = answer.read()
                head = Response(answer.status, [(name.lower(), value) for name, value in answer.getheaders()])
            except (OSError, HTTPException):
                head, content = Response(fault="broken"), b""
            if head.status == 200 or (seconds := wait_before_retry(head, retries)) is None:
                return head.status, content
            time.sleep(seconds)
            retries += 1


# The agent's loop.


class Agent:
    """The built-in agent. Afterwards, `note` says why it ended before the model did, and `failure` what went wrong."""

    def __init__(self, engine: Engine, client: Client, tape: Run) -> None:
        self.note: str | None = None
        self.lacks_result = False
        self.failure: UpstreamError | None = None
        self._engine, self._client = engine, client
        ran = (call for call in tape.calls if call.result is not None and not call.refused)
        self._known = group_by(ran, lambda call: call.signature)
        self._in_text = {(turn.conversation, call.name) for turn in tape.turns for call in turn.calls if call.in_text}
        # A cassette keeps no cache markers. Its usage shows if there were any, and one for the whole request will do.
        self._caches = any(turn.usage and (turn.usage.cache_read or turn.usage.cache_write) for turn in tape.turns)

    def run(self) -> None:
        """Make the recorded requests in order. A conversation that reaches the fork is carried on to its end."""
        carried_on = set[int]()
        for request in self._engine.playback.tape.requests:
            first = request.first
            if self._is_over():
                break
            if not first.request.is_model_call or first.conversation in carried_on:
                continue
            body = incoming_for(first, self._engine.playback.tape.history_of(first.request)).body
            reply, left_the_tape = self._follow(request, body)
            if left_the_tape:
                carried_on.add(first.conversation)
            while left_the_tape and reply is not None and (body := self._next_request(first, body, reply)):
                reply = self._ask(first, body)

    def _is_over(self) -> bool:
        return bool(self._engine.error or self._engine.journal.stop or self.note or self.failure)

    def _follow(self, request: RecordedRequest, body: Object) -> tuple[Object | None, bool]:
        """The reply to a recorded request, and whether the next request of its conversation is a live one."""
        playback, reply, turn = self._engine.playback, None, request.left[-1][0]
        while request.left and reply is None:
            left, reply = len(request.left), self._ask(request.first, body)
            if len(request.left) == left or self.failure:
                break
        past_the_fork = playback.fork_turn is not None and turn + 1 >= playback.fork_turn
        ends_the_tape = turn + 1 == playback.tape.end and not request.children
        has_new_call = playback.runs_anew(self._engine.conversations.turns)
        is_needed = has_new_call or (past_the_fork and (playback.is_live or ends_the_tape))
        # After a refused turn, the reply to a recorded request is a live one, and may be the last.
        is_new = bool(request.left) or (bool(reply) and self._engine.conversations.turns not in playback.recorded_turn)
        return reply, is_new or (is_needed and bool(reply and self._calls(request.first, reply)))

    def _calls(self, like: Exchange, reply: Object) -> Sequence[ToolCall]:
        """What the latest reply asks the agent to run."""
        dialect, conversations = DIALECTS[like.request.api], self._engine.conversations
        parts = [dialect.read_part(part) for part in dialect.parts(reply)]
        if calls := calls_in(parts, 0):
            return calls
        if (call := conversations.calls.get((conversations.turns, 0))) and call.in_text:
            return [call]
        # Where the instructions do not tell, the engine knows a call in text only once it has seen one answered.
        text = "".join(part.text for part in parts)
        written = filter(None, (notation.read(text) for notation in NOTATIONS))
        known = [ToolCall(name, args, IN_TEXT) for name, args in written if (like.conversation, name) in self._in_text]
        return known[:1]

    def _next_request(self, like: Exchange, body: Object, reply: Object) -> Object | None:
        dialect, calls = DIALECTS[like.request.api], self._calls(like, reply)
        if self._is_over() or not (calls or dialect.is_paused(reply) or dialect.awaits_agent(reply)):
            return None
        self.note = self._obstacle(dialect, reply, calls)
        if self.note:
            return None
        results = self._results_for(calls)
        if calls and calls[0].in_text:
            answers = [user_message(dialect, results[0][0])]
        else:
            answers = dialect.with_results(dialect.answers(reply, results), [])
        if (resumed := dialect.resume(body, reply)) is not None:
            return {**resumed, dialect.history_field: answers}
        history = [*dialect.history(body), *dialect.sent_back(reply), *answers]
        return {**dialect.carried_on(body, reply), dialect.history_field: history}

    def _obstacle(self, dialect: Dialect, reply: Object, calls: Sequence[ToolCall]) -> str | None:
        if dialect.awaits_agent(reply):
            self.lacks_result = True
            return (
                "The fork ends here, because the model used a tool of the provider's that only your agent can answer."
            )
        if unseen := [call for call in calls if call.signature not in self._known and not self._is_set(call)]:
            self.lacks_result = True
            return f"The fork ends here, because the recording has no result for {unseen[0]}."
        return None

    def _is_set(self, call: ToolCall) -> bool:
        """Whether an edit gives the result of a call of the latest turn."""
        engine = self._engine
        wanted = ("result", engine.playback.recorded_turn.get(engine.conversations.turns), call.position)
        return engine.edits.is_due(*wanted)

    def _results_for(self, calls: Sequence[ToolCall]) -> dict[int, tuple[str, bool]]:
        """The results for a reply's calls. A call's nth use gets its nth recorded result, or else the last."""
        made = Counter(each.signature for each in self._engine.conversations.calls.values() if each.result is not None)
        results = {}
        for call in calls:
            if call.signature not in self._known:
                results[call.position] = NOT_RUN, False
                continue
            recorded = self._known[call.signature]
            known = recorded[min(made[call.signature], len(recorded) - 1)]
            results[call.position] = known.result or "", known.flagged
            made[call.signature] += 1
        return results

    def _ask(self, like: Exchange, body: Object) -> Object | None:
        caching = DIALECTS[like.request.api].caching if self._caches else {}
        try:
            return self._client.ask(like, {**body, **caching})
        except UpstreamError as error:
            if self._engine.playback.is_live:
                self.failure = error
            return None
