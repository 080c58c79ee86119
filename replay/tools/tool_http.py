"""Lets vcrpy record and play the HTTP that tools make, and keeps it away from model calls."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import vcr
from vcr.persisters.filesystem import FilesystemPersister
from vcr.serialize import serialize

from replay.apis.http import (
    CREDENTIAL_HEADER,
    credential_fields,
    credential_parameters,
    credentials_in,
    without_credentials,
)
from replay.files import written_whole
from replay.secrets.placeholders import SHOWN, PlaceholderReader, lookalikes_in
from replay.secrets.redaction import Secrets, known_secrets
from replay.secrets.restore import EnvironmentValues, Restorer, unrestored
from replay.secrets.roles import Role, changed_bytes
from replay.tools.in_place import hook_module
from replay.values import REDACTED, loads_or_text

FORM_BODY = re.compile(r"[\w.%-]+=\S*")


@contextmanager
def recorded_http(
    path: Path,
    recording: bool,
    restore: str | Sequence[str],
    warn: Callable[[str], object],
    may_send: Callable[[], bool] | None = None,
) -> Iterator[None]:
    """Record or play the block's HTTP. While `may_send` says so, a play sends a new request and saves it too."""
    opened: Any = None  # vcrpy's cassette, once it is loaded
    loaded = 0  # the requests that it had then
    secrets, run, detours = known_secrets(), hook_module("link").current, hook_module("detours")
    values = EnvironmentValues([restore] if isinstance(restore, str) else restore)

    def comparable(text: str) -> str:
        """A request is only matched, so it must read alike with any secret, and with a placeholder for one."""
        return SHOWN.sub(REDACTED, secrets.scrub(text))

    def comparable_body(text: str) -> str:
        secrets.add(credential_fields(loads_or_text(text)))
        return comparable(without_credentials(f"?{text}")[1:] if FORM_BODY.fullmatch(text) else text)

    def restored(written: str) -> str:
        placeholders = PlaceholderReader(lookalikes_in(written))
        text = placeholders.read(written)
        restorer = Restorer(values, placeholders.by_text)
        for warning in unrestored(str(path), restorer.missing, set(placeholders.by_text)):
            warn(warning)
        return str(restorer.restore(text))

    def before_request(request: Any) -> Any:
        outgoing = detours.Outgoing(request.method, request.uri, request.headers.items(), request.body)
        if threading.current_thread().name == detours.PROXY_THREAD or detours.is_for_the_proxy(run, outgoing):
            return None
        if may_send and opened is not None:
            opened.record_mode = "new_episodes" if may_send() else "none"
            # A play answers each request once, so one that is made again must be added again.
            opened.play_counts |= Counter(range(loaded, len(opened)))
        secrets.add(credentials_in((name, str(value)) for name, value in request.headers.items()))
        secrets.add(credential_parameters(request.uri))
        request.body = _changed_body(request.body, comparable_body)
        request.uri = comparable(without_credentials(request.uri))
        request.headers = _safe_headers(request.headers, secrets)
        return request

    def before_response(response: dict[str, Any]) -> dict[str, Any]:
        """vcrpy calls this before it saves a response, and again when it loads one."""
        is_loading = opened is None
        body = _changed_body(response["body"]["string"], restored if is_loading else secrets.redact)
        headers = {
            name: [str(len(body))] if name.lower() == "content-length" else value
            for name, value in _safe_headers(response["headers"], secrets).items()
        }
        return {**response, "headers": headers, "body": {"string": body}}

    if recording:
        path.unlink(missing_ok=True)
    recorder = vcr.VCR()
    recorder.register_persister(_AddingToFile if may_send else _PrivateFile)
    with recorder.use_cassette(
        str(path),
        record_mode="all" if recording else "none",
        match_on=("method", "uri", "body"),
        decode_compressed_response=True,
        before_record_request=before_request,
        before_record_response=before_response,
    ) as cassette:
        opened, loaded = cassette, len(cassette)
        yield


class _PrivateFile:
    """Saves vcrpy's cassette with mode 600, where vcrpy itself would let everyone read it."""

    load_cassette = FilesystemPersister.load_cassette

    @staticmethod
    def save_cassette(path: str, cassette: Any, serializer: Any) -> None:
        with written_whole(Path(path)) as file:
            file.write(serialize(cassette, serializer).encode())


class _AddingToFile(_PrivateFile):
    """Saves what the file had as it was written, since vcrpy's copy of that has its secrets back."""

    @staticmethod
    def save_cassette(path: str, cassette: Any, serializer: Any) -> None:
        requests, responses, *_ = _PrivateFile.load_cassette(path, serializer) if Path(path).exists() else ([], [])
        older: dict[str, Any] = {"requests": requests, "responses": responses}
        whole = {part: [*written, *cassette[part][len(written) :]] for part, written in older.items()}
        _PrivateFile.save_cassette(path, whole, serializer)


def _changed_body(body: Any, change: Callable[[str], str]) -> Any:
    if isinstance(body, bytes):
        return changed_bytes(body, change)
    return change(body) if isinstance(body, str) else body


def _safe_headers(headers: Any, secrets: Secrets) -> dict[str, Any]:
    def scrubbed(value: Any) -> Any:
        if isinstance(value, list):
            return [scrubbed(item) for item in value]
        return secrets.scrub(value, Role.LABEL) if isinstance(value, str) else value

    return {name: scrubbed(value) for name, value in headers.items() if not CREDENTIAL_HEADER.search(name)}
