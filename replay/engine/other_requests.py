"""Requests that are no turns, such as counting tokens, are recorded and played. Embeddings are also paid for."""

import re
from contextlib import suppress
from typing import NamedTuple

from replay.apis.http import credential_fields
from replay.engine import live
from replay.engine.budget import SpendMeter
from replay.engine.conversations import refuse_deep
from replay.engine.demands import Demand, media_in
from replay.engine.journal import Journal, attempt_at
from replay.engine.live import LiveModel
from replay.engine.plan import Plan
from replay.engine.playback import Playback
from replay.engine.ports import Connection, Incoming, Sink
from replay.engine.purse import Purse, Wish, may_be_charged
from replay.engine.relay import rejection, stop_text, without_waits
from replay.engine.requests import OtherRequest
from replay.model.entries import Bound, Response
from replay.model.prices import context_window
from replay.values import SHAPE_ERRORS, as_count, as_text, dumps, utf8

MODEL_IN_PATH = re.compile(r"/(?:models|deployments)/([^/:?]+)")


class OtherRequests(NamedTuple):
    plan: Plan
    playback: Playback
    model: LiveModel
    journal: Journal
    sink: Sink
    purse: Purse
    meter: SpendMeter

    async def serve(self, incoming: Incoming, request: OtherRequest, connection: Connection) -> bool:
        """Gives whether the agent got an error because the run is stopped."""
        refuse_deep(incoming.body)
        self.sink.keep_secret(credential_fields(incoming.body))
        record, recorded = self.playback.other(incoming)
        embedding = _embedding(incoming) if self.plan.limits_spending else None
        if recorded and self.plan.forks and _is_stop(recorded.response):
            recorded = None  # a fork carries on where the money ran out
        if recorded:
            response = recorded.response
            if embedding and (used := _used(embedding.bound(), response)):
                self.meter.charge(used)
        else:
            warning = live.admit_other(self.plan, incoming, request)
            if embedding:
                response = await self._paid_for(incoming, embedding, connection)
            else:
                response = await connection.forward(*self.model.other(incoming, bool(self.playback.recorded_turn)))
            self.journal.warn(warning if (response.status or 400) < 400 else None)
        self.sink.write(attempt_at(record, incoming)._replace(response=response))
        await connection.respond(without_waits(response) if recorded else response)
        return _is_stop(response)

    async def _paid_for(self, incoming: Incoming, demand: Demand, connection: Connection) -> Response:
        grant = await self.purse.ask(Wish(demand, conversation=0), lambda: None)
        if grant.stop and not self.journal.stop:
            self.journal.actions([grant.stop])
        if stop := self.journal.stop:
            if not grant.stop:
                self.purse.settle(grant, None)
            return rejection(incoming.provider, stop_text(stop), "stopped")
        used: Bound | None = grant.estimate.bound
        try:
            response = await connection.forward(None)
            used = _used(grant.estimate.bound, response)
        finally:
            self.purse.settle(grant, used)
        return response


def _embedding(incoming: Incoming) -> Demand | None:
    """The most that a request can use, if it asks for embeddings."""
    endpoint = incoming.target.partition("?")[0].rstrip("/")
    if not endpoint.endswith(live.EMBEDDINGS) or not isinstance(incoming.body, dict):
        return None
    in_path = MODEL_IN_PATH.search(incoming.path or endpoint)
    model = as_text(incoming.body.get("model") or (in_path and in_path[1]) or "")
    media = media_in(incoming.body)
    size = len(utf8(dumps(incoming.body))) + media.tokens(model) + (media.files and media.files * context_window(model))
    return Demand(model, size, limit=0)


def _used(bound: Bound, response: Response) -> Bound | None:
    if not may_be_charged(response):
        return None
    with suppress(*SHAPE_ERRORS):
        if isinstance(response.body, dict):
            return bound._replace(input=as_count(response.body["usage"]["total_tokens"]) or bound.input)
    return bound


def _is_stop(response: Response) -> bool:
    return dict(response.headers).get("x-replay-rejected") == "stopped"
