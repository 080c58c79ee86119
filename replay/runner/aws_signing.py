"""Signs a request to AWS again. A signature covers the host, the path and the body, so any change breaks it."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from replay.apis.bedrock import FIRST_REGION, REGION, SIGNATURE_SCHEME
from replay.errors import UpstreamError

if TYPE_CHECKING:
    from botocore.credentials import Credentials, ReadOnlyCredentials

AUTHORIZATION = re.compile(
    rf"{SIGNATURE_SCHEME} +Credential=(?P<key>[^/]*)/\d*/(?P<region>[\w-]*)/(?P<service>[\w-]+)/aws4_request,"
    r" *SignedHeaders=(?P<headers>[^,]*)"
)
MODEL_SERVICES = ("bedrock", "bedrock-mantle", "aws-external-anthropic")
AWS_HOST = re.compile(rf"(?:^|\.)(?P<service>bedrock-mantle|bedrock)(?:-runtime)?(?:-fips)?\.(?P<region>{REGION})\.")
OLD_SIGNATURE = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")
WHY = "a request to Bedrock that replay changes or moves must be signed again"
OTHER_WAY = "or have the agent use a Bedrock API key (AWS_BEARER_TOKEN_BEDROCK)"


class Signature(NamedTuple):
    """What an agent signed its request for. The built-in agent gives no key, and may know no region."""

    access_key: str
    region: str
    service: str
    headers: frozenset[str]

    @classmethod
    def of(cls, headers: Mapping[str, str]) -> "Signature | None":
        """None unless the headers, named in lower case, hold a signature for a model service at the request's host."""
        found = AUTHORIZATION.match(headers.get("authorization", ""))
        if found is None or found["service"] not in MODEL_SERVICES:
            return None
        signed = frozenset(found["headers"].split(";"))
        return cls(found["key"], found["region"], found["service"], signed) if signed & {"host", ":authority"} else None


class Signer:
    """Signs with the credentials that AWS's SDKs would find for this command. Finding them may block."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        """`settings` are those in the project's `.env` file, from which the agent may have its keys."""
        self._settings = settings
        self._found: Credentials | None = None

    def signed(
        self, old: Signature, method: str, url: str, headers: Mapping[str, str], content: bytes
    ) -> dict[str, str]:
        """The headers with a new signature. Raises UpstreamError if none can be made."""
        credentials = self.credentials(old)
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        kept = {name: value for name, value in headers.items() if name not in OLD_SIGNATURE}
        # What the agent left unsigned may be changed on the way. botocore takes the host from the URL.
        covered = {name: value for name, value in kept.items() if name in old.headers - {"host"} or "x-amz" in name}
        request = AWSRequest(method, url, covered, content)
        at_aws = AWS_HOST.search(urlsplit(url).hostname or "")
        service, region = (at_aws["service"], at_aws["region"]) if at_aws else (old.service, old.region)
        SigV4Auth(credentials, service, region or FIRST_REGION).add_auth(request)
        return kept | {name.lower(): value for name, value in request.headers.items()}

    def credentials(self, old: Signature) -> "ReadOnlyCredentials":
        """Raises UpstreamError if there are none."""
        try:
            from botocore.credentials import ReadOnlyCredentials
            from botocore.exceptions import BotoCoreError, ClientError
            from botocore.session import Session
        except ImportError:
            raise UpstreamError(
                f"{WHY}, and that needs botocore. Run pip install 'spiral-replay[bedrock]', {OTHER_WAY}"
            ) from None
        key, secret = self._settings.get("AWS_ACCESS_KEY_ID"), self._settings.get("AWS_SECRET_ACCESS_KEY")
        if key == old.access_key and secret:
            return ReadOnlyCredentials(key, secret, self._settings.get("AWS_SESSION_TOKEN"))
        try:
            self._found = self._found or Session().get_credentials()
            if self._found:
                return self._found.get_frozen_credentials()  # this renews those that expire
            cause = "none were found"
        except (BotoCoreError, ClientError) as error:
            cause = " ".join(str(error).split())
        raise UpstreamError(
            f"{WHY}, and replay has no AWS credentials for that ({cause}). Set AWS_PROFILE, or AWS_ACCESS_KEY_ID "
            f"and AWS_SECRET_ACCESS_KEY, for the replay command itself, {OTHER_WAY}"
        )
