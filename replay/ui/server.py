"""The web server. The page can spend money and run a command, so it answers only whoever has its address."""

import asyncio
import os
import secrets
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from importlib.resources import files
from urllib.parse import parse_qsl

import jinja2
from aiohttp import web

from replay.commands.forking.judging import GRADES
from replay.commands.options import CONFIDENCE, MAX_FORKS
from replay.errors import ReplayError, UsageError
from replay.render.html import page_templates
from replay.render.html_text import indented_json, without_colours
from replay.runner.child import ENDING
from replay.runner.stepping import PAUSE_LIMIT
from replay.ui.catalog.listing import FILTERS
from replay.ui.fields import Fields, to_edit
from replay.ui.form_words import in_form_words, start_options
from replay.ui.screens import ACTIONS, SCREENS
from replay.ui.screens.reading import MOST_MATCHES
from replay.ui.site import GoTo, Screen, Site, address, address_of
from replay.values import utf8

SHARED = files("replay.render") / "templates"
OWN = files("replay.ui")
NAMES = {
    "address": address,
    "address_of": address_of,
    "CONFIDENCE": CONFIDENCE,
    "FILTERS": FILTERS,
    "GRADES": GRADES,
    "MAX_FORKS": MAX_FORKS,
    "MOST_MATCHES": MOST_MATCHES,
    "PAUSE_LIMIT": PAUSE_LIMIT,
}


LOOPBACK = "127.0.0.1"
HOSTS = (LOOPBACK, "localhost")
LARGEST_FORM = 32 * 2**20
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def serve(site: Site, port: int | None, announce: Callable[[str], object]) -> None:
    """Serve until a signal asks for the end. `announce` gets the page's address."""
    try:
        listener = socket.create_server((LOOPBACK, port or 0))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise UsageError(f"--port {port} cannot be used: {cause}. Choose another, or leave it out") from None
    with listener:
        asyncio.run(_serve(site, listener, announce))


async def _serve(site: Site, listener: socket.socket, announce: Callable[[str], object]) -> None:
    token, ended = secrets.token_urlsafe(24), asyncio.Event()

    async def handle(request: web.Request) -> web.Response:
        refusal = _refusal(request, token)
        response = web.Response(status=403, text=refusal) if refusal else await _answer(site, request)
        response.headers.update(HEADERS)
        return response

    app = web.Application(client_max_size=LARGEST_FORM)
    app.router.add_route("*", "/{path:.*}", handle)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    for number in ENDING:
        with suppress(NotImplementedError):  # on Windows, Ctrl-C cancels this task instead
            asyncio.get_running_loop().add_signal_handler(number, ended.set)
    try:
        await web.SockSite(runner, listener).start()
        announce(f"http://{LOOPBACK}:{listener.getsockname()[1]}/{token}/")
        await ended.wait()
    finally:
        # While the signals are still ours, so that a second Ctrl-C cannot leave an agent behind.
        await asyncio.to_thread(site.workbench.close)
        await runner.cleanup()


def _refusal(request: web.Request, token: str) -> str | None:
    host = request.headers.get("Host", "")
    if host.partition(":")[0].lower() not in HOSTS:
        return f"replay ui answers only at {' and '.join(HOSTS)}."
    if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
        return "replay ui answers only its own page."
    if not secrets.compare_digest(utf8(request.path[: len(token) + 2]), utf8(f"/{token}/")):
        return "Use the whole address that replay ui printed. It is new at each start."
    return None


async def _answer(site: Site, request: web.Request) -> web.Response:
    name = request.path.split("/", 2)[2]
    if request.method == "GET" and name in assets():
        text, kind = assets()[name]
        return web.Response(text=text, content_type=kind)
    handler = {"GET": SCREENS, "POST": ACTIONS}.get(request.method, {}).get(name)
    if handler is None:
        return _html(render(site, Screen("error", "There is no such page.")), 404)
    form = (await request.read()).decode(errors="replace")
    sent = f"{request.rel_url.raw_query_string}&{form}"
    fields = Fields(parse_qsl(sent, keep_blank_values=True, errors="surrogateescape"))
    parts = request.headers.get("Replay-Parts", "").split()

    def answer() -> web.Response:
        try:
            found = handler(site, fields)
            if isinstance(found, GoTo):
                return web.Response(status=204, headers={"Replay-Go-To": found.address})
            return _html(render(site, found, parts))
        except ReplayError as error:
            is_page = request.method == "GET" and not parts
            return _html(render(site, Screen("error", str(error), () if is_page else ["trouble"])), 400)

    return await asyncio.to_thread(answer)


def _html(text: str, status: int = 200) -> web.Response:
    return web.Response(body=utf8(text), status=status, content_type="text/html", charset="utf-8")


# From a screen to HTML: a whole page, or the parts of it that a page has asked for again.


def _sentence(message: str) -> str:
    """A message is worded to follow "replay: ". A first word that is a name or a path keeps its case."""
    message = in_form_words(message)
    if message.partition(" ")[0].isalpha():
        message = message[0].upper() + message[1:]
    return message.removesuffix(".") + "."


def _moment(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp):%Y-%m-%d %H:%M}"


@cache
def _templates() -> jinja2.Environment:
    shared = page_templates()
    assert shared.loader is not None
    own = jinja2.PrefixLoader({"ui": jinja2.PackageLoader("replay.ui")})
    templates = shared.overlay(loader=jinja2.ChoiceLoader([own, shared.loader]), auto_reload=False)
    templates.globals = shared.globals | NAMES
    templates.filters = shared.filters | {
        "indented_json": indented_json,
        "moment": _moment,
        "sentence": _sentence,
        "start_options": start_options,
        "to_edit": to_edit,
        "without_colours": without_colours,
    }
    return templates


def render(site: Site, screen: Screen, parts: Sequence[str] = ()) -> str:
    """A part is a macro `part_NAME`, of the screen or of the frame, which makes the element whose id is NAME."""
    own = _templates().get_template(f"ui/{screen.name}.html").module
    frame = _templates().get_template("ui/frame.html").module
    if not (parts := screen.parts or parts):
        return str(vars(frame)["page"](site, own, screen.shown))
    macros = vars(frame) | vars(own)
    return "".join(macros[f"part_{name}"](site, screen.shown) for name in parts if f"part_{name}" in macros)


@cache
def assets() -> dict[str, tuple[str, str]]:
    """The scripts and the style sheet by name, each with its media type."""
    scripts = [*(OWN / "static").iterdir(), SHARED / "scripts" / "marking.js"]
    sheets = [sheet for home in (SHARED, OWN) for sheet in sorted((home / "style").iterdir(), key=str)]
    found = {script.name: (script.read_text("utf-8"), "text/javascript") for script in scripts}
    return found | {"style.css": ("".join(sheet.read_text("utf-8") for sheet in sheets), "text/css")}
