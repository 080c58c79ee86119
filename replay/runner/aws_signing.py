"""Signs a request to AWS again. A signature covers the host, the path and the body, so any change breaks it."""

import asyncio
import re
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from replay.apis.bedrock import FIRST_REGION, REGION, SIGNATURE_SCHEME
from replay.engine.journal import Journal
from replay.errors import UpstreamError
from replay.runner.wire import Headers, value_of
from replay.secrets.surroundings import command_line, settings_in_env_files

if TYPE_CHECKING:
    from botocore.credentials import Credentials, ReadOnlyCredentials

AUTHORIZATION = re.compile(
    rf"{SIGNATURE_SCHEME} +Credential=(?P<key>[^/]*)/\d*/(?P<region>[\w-]*)/(?P<service>[\w-]+)/aws4_request,"
    r" *SignedHeaders=(?P<headers>[^,]*)"
)
MODEL_SERVICES = ("bedrock", "bedrock-mantle", "aws-external-anthropic")
AWS_HOST = re.compile(rf"(?:^|\.)(?P<service>bedrock-mantle|bedrock)(?:-runtime)?(?:-fips)?\.(?P<region>{REGION})\.")
OF_THE_SIGNATURE = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")
WHY = "guards, forks and --upstream change requests to Bedrock, so replay must sign them again"
OTHER_WAY = "or give the agent a Bedrock API key (AWS_BEARER_TOKEN_BEDROCK)"
OTHER_KEY = (
    "Changed requests to Bedrock were signed with the AWS credentials that replay found, and the agent signs with "
    "another key. They may be billed to another account."
)


class Signature(NamedTuple):
    """What an agent signed its request for. The built-in agent gives no key, and may know no region."""

    access_key: str
    region: str
    service: str
    headers: frozenset[str]
    is_temporary: bool  # each process then has a key of its own for the same login

    @classmethod
    def of(cls, headers: Headers) -> "Signature | None":
        """None unless the request is signed for a model service at its host. We sign nothing else."""
        found = AUTHORIZATION.match(value_of(headers, "authorization"))
        if found is None or found["service"] not in MODEL_SERVICES:
            return None
        signed = frozenset(found["headers"].split(";"))
        is_temporary = bool(value_of(headers, "x-amz-security-token"))
        return cls(found["key"], found["region"], found["service"], signed, is_temporary) if "host" in signed else None

    def holds_for(self, before: Headers, after: Headers) -> bool:
        return all(value_of(before, name) == value_of(after, name) for name in self.headers)


class Signer:
    """Signs one run's requests, with the credentials that AWS's SDKs would find for this command."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._found: Credentials | None = None

    async def check(self, old: Signature) -> None:
        """Raise now what `signed` would later."""
        await asyncio.to_thread(self._credentials, old)

    async def signed(self, old: Signature, method: str, url: str, headers: Headers, content: bytes) -> Headers:
        """The headers with a new signature. Raises UpstreamError if none can be made."""
        credentials = await asyncio.to_thread(self._credentials, old)
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        # AWS repeats the signed headers in its complaint about a signature.
        self._journal.sink.keep_secret(
            filter(None, (credentials.access_key, credentials.secret_key, credentials.token))
        )
        if old.access_key not in ("", credentials.access_key) and not old.is_temporary:
            self._journal.warn(OTHER_KEY)
        kept = [(name, value) for name, value in headers if name.lower() not in OF_THE_SIGNATURE]
        # What the agent left unsigned may be changed on the way.
        names = {name for name, _ in kept if name.lower() in old.headers or name.lower().startswith("x-amz")}
        request = AWSRequest(method, url, {name: value_of(kept, name.lower()) for name in names}, content)
        at_aws = AWS_HOST.search(urlsplit(url).hostname or "")
        service, region = (at_aws["service"], at_aws["region"]) if at_aws else (old.service, old.region)
        SigV4Auth(credentials, service, region or FIRST_REGION).add_auth(request)
        return [*kept, *(header for header in request.headers.items() if header[0].lower() in OF_THE_SIGNATURE)]

    def _credentials(self, old: Signature) -> "ReadOnlyCredentials":
        """This blocks, as for a login that has to be renewed."""
        try:
            from botocore.credentials import Credentials
            from botocore.exceptions import BotoCoreError, ClientError
            from botocore.session import Session
        except ImportError:
            raise UpstreamError(
                f"{WHY}, and that needs botocore. Run pip install 'spiral-replay[bedrock]', {OTHER_WAY}"
            ) from None
        try:
            if self._found is None:
                keys = _keys_in_env_files(old.access_key)
                self._found = Credentials(*keys) if keys else Session().get_credentials()
            if self._found is not None:
                return self._found.get_frozen_credentials()
            cause = "none were found"
        except (BotoCoreError, ClientError) as error:
            cause = " ".join(str(error).split())
        raise UpstreamError(
            f"{WHY}, and it has no AWS credentials ({cause}). Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
            f"AWS_SECRET_ACCESS_KEY, for the replay command itself, {OTHER_WAY}"
        )


def _keys_in_env_files(access_key: str) -> tuple[str, str, str | None] | None:
    """The agent's own keys, if it has them from the project's `.env`."""
    settings = dict(settings_in_env_files(command_line()))
    if access_key and settings.get("AWS_ACCESS_KEY_ID") == access_key and settings.get("AWS_SECRET_ACCESS_KEY"):
        return access_key, settings["AWS_SECRET_ACCESS_KEY"], settings.get("AWS_SESSION_TOKEN")
    return None
