"""Whom the agent trusts, which is whom it did before and us, and whom we trust in its place."""

import functools
import importlib.util
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from replay.apis.network_variables import CA_VARIABLE, CLIENT_BUNDLES, NODE_EXTRAS, TOOL_BUNDLES

if TYPE_CHECKING:
    import ssl

SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
# Where the clients that read a variable look when it is not set.
FALLBACKS = {
    "SSL_CERT_FILE": ("SSL_CERT_DIR",),
    "REQUESTS_CA_BUNDLE": ("CURL_CA_BUNDLE",),
    "CURL_CA_BUNDLE": ("SSL_CERT_FILE", "SSL_CERT_DIR"),
    "AWS_CA_BUNDLE": ("REQUESTS_CA_BUNDLE",),
}
CERTIFICATE = re.compile(rb"-----BEGIN (?:TRUSTED )?CERTIFICATE-----[^-]+-----END (?:TRUSTED )?CERTIFICATE-----")
HASHED_NAME = re.compile(r"[0-9a-f]{8}\.\d+")  # the only files of a folder that OpenSSL reads


def write_bundles(folder: Path, environment: Mapping[str, str], for_all_tools: bool) -> dict[str, str]:
    """Write a file for each certificate variable, with what it stood for and our own. Gives the variables.

    A tool's own variable outweighs its configuration files, so one that the user lacks is set only `for_all_tools`.
    """
    from replay.runner.authority import our_authority

    ours = our_authority().certificate
    tools = [name for name in TOOL_BUNDLES if for_all_tools or environment.get(name)]
    sources = {name: _sources_of(name, environment) for name in (*CLIENT_BUNDLES, *tools)}
    sources |= {NODE_EXTRAS: _given(environment, NODE_EXTRAS), CA_VARIABLE: []}
    stamp_of = functools.cache(_stamp_of)
    bundles = {name: _bundle(ours, *((path, stamp_of(path)) for path in paths)) for name, paths in sources.items()}
    files: dict[bytes, Path] = {}  # most variables stand for the same authorities, and share a file
    for name, bundle in bundles.items():
        if bundle not in files:
            file = files[bundle] = folder / f"{name}.pem"
            file.touch(mode=0o600)
            file.write_bytes(bundle)
    return {name: str(files[bundle]) for name, bundle in bundles.items()}


@functools.lru_cache(maxsize=16)
def _bundle(ours: bytes, *sources: tuple[Path, object]) -> bytes:
    """Each source comes with its stamp, so that a suite of tests reads it again only once it has changed."""
    theirs = dict.fromkeys(each for path, _ in sources for each in _certificates_at(path))
    return b"\n".join([*theirs, ours])


def _stamp_of(path: Path) -> object:
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
    return None


def _sources_of(variable: str, environment: Mapping[str, str]) -> list[Path]:
    if own := _given(environment, variable):
        return own
    if variable == "REQUESTS_CA_BUNDLE" and (instead := _given(environment, *FALLBACKS[variable])):
        return instead
    return [*_given(environment, *FALLBACKS.get(variable, ())), *_usual_bundles()]


def _given(environment: Mapping[str, str], *names: str) -> list[Path]:
    values = ((name, environment.get(name, "")) for name in names)
    paths = (path for name, value in values for path in (value.split(":") if name == "SSL_CERT_DIR" else [value]))
    return [Path(path).expanduser() for path in paths if path]


@functools.cache
def _usual_bundles() -> list[Path]:
    """The system's authorities, and those that Python's clients bring along."""
    system = [path for path in map(Path, SYSTEM_BUNDLES) if path.is_file()][:1]
    certifi = importlib.util.find_spec("certifi")
    return system + ([Path(certifi.origin).with_name("cacert.pem")] if certifi and certifi.origin else [])


def _certificates_at(path: Path) -> list[bytes]:
    """Those in a file or a folder. A key beside them is left behind."""
    with suppress(OSError):  # a client finds none there either
        if path.is_dir():
            files = sorted(each for each in path.iterdir() if HASHED_NAME.fullmatch(each.name))
            return [certificate for file in files for certificate in _certificates_at(file)]
        return CERTIFICATE.findall(path.read_bytes())
    return []


def trusting_as(environment: Mapping[str, str], also: Iterable[str] = ()) -> "ssl.SSLContext":
    """TLS settings that trust what clients do in this environment, and what the variables in `also` name."""
    import ssl

    paths = _given(environment, *CLIENT_BUNDLES, "SSL_CERT_DIR", NODE_EXTRAS, *also)
    # These two take the place of the usual authorities, for the SDKs and so for us.
    trusts_the_usual = not _given(environment, "SSL_CERT_FILE", "SSL_CERT_DIR")
    if trusts_the_usual and sys.platform == "darwin":
        import truststore

        context: ssl.SSLContext = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:  # elsewhere truststore only reads the system's files, and does so again for each connection
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if trusts_the_usual:
        built_in = ssl.get_default_verify_paths()
        paths += [*_usual_bundles(), Path(built_in.openssl_cafile)]
        context.load_verify_locations(capath=built_in.openssl_capath)
    for folder in filter(Path.is_dir, paths):
        context.load_verify_locations(capath=folder)
    files = dict.fromkeys(path.resolve() for path in paths if not path.is_dir())
    return _with(context, (each for file in files for each in _certificates_at(file)))


def trusting_only(authorities: str | None) -> "ssl.SSLContext":
    """TLS settings for a client that names its own authorities in code, or with None, that checks no certificate."""
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if authorities is None:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return _with(context, CERTIFICATE.findall((authorities or "").encode()))


def _with(context: "ssl.SSLContext", certificates: Iterable[bytes]) -> "ssl.SSLContext":
    for certificate in dict.fromkeys(certificates):
        with suppress(OSError, ValueError):  # one that is damaged vouches for nobody
            context.load_verify_locations(cadata=certificate.decode("ascii"))
    context.set_alpn_protocols(["http/1.1"])
    return context
