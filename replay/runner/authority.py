"""The certificate authority of one command. Its keys are made in memory, and never leave it."""

import datetime
import functools
import ipaddress
import os
import secrets
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

if TYPE_CHECKING:
    import ssl

# A tool may run with a clock that is set back or forward. Clients refuse certificates that last much over a year.
VALID_EITHER_WAY = datetime.timedelta(days=180)
MOST_HOSTS_KEPT = 512
SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=True,
    key_cert_sign=True,
    crl_sign=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)


class Authority:
    """Vouches for the proxy as any host, to clients that trust `certificate`."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"replay {secrets.token_hex(4)}")  # a replay inside a replay has another
        builder = self._builder(self._name, self._key).add_extension(x509.BasicConstraints(True, 0), critical=True)
        self.certificate = self._signed(builder.add_extension(SIGNS_CERTIFICATES, critical=True))
        self.context_for = functools.lru_cache(MOST_HOSTS_KEPT)(self._context_for)

    def _context_for(self, host: str) -> "ssl.SSLContext":
        """The TLS settings with which the proxy answers as this host."""
        import ssl

        key = ec.generate_private_key(ec.SECP256R1())
        builder = self._builder(_name("replay proxy"), key)
        for extension in (
            x509.SubjectAlternativeName([_host_name(host)]),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(extension, critical=False)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        context.num_tickets = 0  # a client takes an idle connection on which they wait for one that was closed
        with ExitStack() as pipes:
            secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
            context.load_cert_chain(_piped(self._signed(builder), pipes), _piped(secret, pipes))
        return context

    def _builder(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now, public = datetime.datetime.now(datetime.UTC), key.public_key()
        builder = x509.CertificateBuilder(
            self._name, subject, public, x509.random_serial_number(), now - VALID_EITHER_WAY, now + VALID_EITHER_WAY
        )
        return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)

    def _signed(self, builder: x509.CertificateBuilder) -> bytes:
        return builder.sign(self._key, SHA256()).public_bytes(Encoding.PEM)


_making = threading.Lock()
_made = functools.cache(Authority)


def our_authority() -> Authority:
    """The one of this process. A client that came to trust it in one `replay.record` block may be used in the next."""
    with _making:
        return _made()


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.removesuffix("."))


def _piped(content: bytes, pipes: ExitStack) -> str:
    """A path from which this can be read once. `ssl` takes keys only from paths."""
    reading, writing = os.pipe()
    pipes.callback(os.close, reading)
    os.write(writing, content)
    os.close(writing)
    return f"/dev/fd/{reading}"
