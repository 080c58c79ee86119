"""Servers under `.test` names, reached through a mock of the user's own proxy, with an authority of the user's own."""

import base64
import select
import socket
import socketserver
import ssl
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import trustme

from scripted_model import serving

PASSWORD = "the-users-proxy-p@ssword"
LOGIN = "Basic " + base64.b64encode(f"user:{PASSWORD}".encode()).decode()
BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


class Hop(socketserver.StreamRequestHandler):
    rbufsize, disable_nagle_algorithm = 0, True

    def handle(self):
        lines = []
        while (line := self.rfile.readline()).strip():
            lines.append(line.decode())
        method, target, version = lines[0].split()
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        port = self.server.ports.get((url.hostname, url.port or 80))
        self.server.asked.append(f"{method} {target}")
        if not any(LOGIN in line for line in lines):
            self.wfile.write(b"HTTP/1.1 407 Log in\r\nproxy-authenticate: Basic\r\ncontent-length: 0\r\n\r\n")
        elif port is None:
            self.wfile.write(b"HTTP/1.1 502 No such host\r\ncontent-length: 0\r\n\r\n")
        else:
            with socket.create_connection(("127.0.0.1", port)) as onward:
                onward.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if method == "CONNECT":
                    self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                else:  # only a connection's first request is rewritten
                    kept = [line for line in lines[1:] if not line.lower().startswith(("proxy-", "connection:"))]
                    first = f"{method} {target.removeprefix(f'http://{url.netloc}')} {version}\r\n"
                    onward.sendall("".join([first, *kept, "connection: close\r\n\r\n"]).encode())
                self.carry(onward)

    def carry(self, onward):
        other = {self.request: onward, onward: self.request}
        with suppress(OSError):
            while other:
                for source in select.select(list(other), [], [])[0]:
                    if data := source.recv(2**16):
                        other[source].sendall(data)
                    else:
                        other.pop(source).shutdown(socket.SHUT_WR)


class Threaded(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 256

    @property
    def server_port(self):
        return self.server_address[1]

    def handle_error(self, request, client_address):
        """Tests hang up on it."""


class Internet(ExitStack):
    """The user's proxy. `asked` has its request lines, and `variables` are those of a user who is behind it."""

    def __init__(self, folder):
        super().__init__()
        self.authority, self.certificate = trustme.CA(), folder / "users-authority.pem"
        self.authority.cert_pem.write_to_path(self.certificate)
        self._proxy = Threaded(("127.0.0.1", 0), Hop)
        self.asked = self._proxy.asked = []
        self.ports = self._proxy.ports = {}  # by host and port, the port on loopback that stands for them
        self.url = self.enter_context(serving(self._proxy)).replace("//", f"//user:{PASSWORD.replace('@', '%40')}@")
        self.variables = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), self.url)
        self.variables |= dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1,localhost")
        self.variables |= dict.fromkeys(BUNDLES, str(self.certificate))

    def serve(self, server, host="model.test", authority=None):
        """Put a server that is running on loopback at https://HOST and at http://HOST. Gives the first."""
        self.ports[host, 80] = server.server_port
        self.ports[host, 443] = self.with_tls(server, host, authority)
        return f"https://{host}"

    def with_tls(self, server, host="127.0.0.1", authority=None):
        """A port on loopback at which the server answers over TLS."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        (authority or self.authority).issue_cert(host).configure_cert(context)

        def answer(plain, address, front):
            with context.wrap_socket(plain, server_side=True) as secured:
                server.finish_request(secured, address)

        front = Threaded(("127.0.0.1", 0), answer)
        self.enter_context(serving(front))
        return front.server_port
