"""`play --browser`: serve a study to those who have the secret in its address."""

import hmac
import secrets
import socket
import threading
from pathlib import Path

import bottle
import filelock
import waitress

from hanabi_xp.checkpoint import locked, write_safely
from hanabi_xp.errors import UserError, because, note, require
from hanabi_xp.evaluation.roster import Roster
from hanabi_xp.games.frames import Frame
from hanabi_xp.games.page import as_page
from hanabi_xp.games.study import Study, Unfit

MAX_REQUEST = 4096  # bytes
LIMITS = dict(max_request_body_size=MAX_REQUEST, max_request_header_size=8 * MAX_REQUEST)
# A tab keeps its connection open while its person thinks, so idle ones are closed soon.
LIMITS |= dict(connection_limit=900, channel_timeout=5, cleanup_interval=1, asyncore_use_poll=True)


def make_app(study: Study, secret: str) -> bottle.Bottle:
    app = bottle.Bottle()
    page = as_page(study.env, live=True)
    one_at_a_time = threading.Lock()

    def require_secret(given: str) -> None:
        bottle.response.set_header("Cache-Control", "no-store")
        if not hmac.compare_digest(given.encode(), secret.encode()):
            bottle.abort(404, "Use the whole address that was printed.")

    @app.get("/<given>")
    def add_the_slash(given: str) -> None:
        require_secret(given)
        bottle.response.status = 303  # to a relative address, which holds behind a proxy
        bottle.response.set_header("Location", f"{secret}/?{bottle.request.query_string}".removesuffix("?"))

    @app.get("/<given>/")
    def show(given: str) -> str:
        require_secret(given)
        return page

    @app.post("/<given>/<what:re:join|move|again>")
    def answer(given: str, what: str) -> Frame:
        require_secret(given)
        request = bottle.request.json
        try:
            with one_at_a_time:
                return study.answer(what, request if isinstance(request, dict) else {})
        except (UserError, OSError) as error:
            note(str(error))
            is_for_the_person = isinstance(error, Unfit)  # Any other message may name the partner.
            bottle.response.status = 400 if is_for_the_person else 500
            return dict(error=str(error)) if is_for_the_person else {}

    return app


def address_of(host: str, port: int) -> str:
    """As a browser takes it."""
    host = socket.gethostname() if host in ("0.0.0.0", "::", "*") else host.strip("[]")
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(roster: Roster, out: Path, seat: int, seed: int | None, sample: bool, host: str, port: int) -> None:
    """Until Ctrl-C. The secret is kept in --out, so that the address stays the same after a restart."""
    require(roster.policies, "give a PATH")  # They are loaded before anything is written.
    out.mkdir(parents=True, exist_ok=True)
    try:
        with locked(out / ".lock"):  # before the record is read, which another server may still be changing
            study = Study(roster, out, seat, seed, sample)
            study.warm_up()
            path = out / ".secret"
            if not path.exists() or not path.read_text().strip():
                write_safely(path, secrets.token_urlsafe(16).encode(), mode=0o600)
            secret = path.read_text().strip()
            try:
                server = waitress.create_server(make_app(study, secret), host=host, port=port, **LIMITS)
            except (OSError, ValueError) as error:
                raise because(f"cannot listen on --host {host} --port {port}", error) from None
            port = getattr(server, "effective_port", None) or server.effective_listen[0][1]
            print(f"Play at {address_of(host, port)}/{secret}/", flush=True)
            server.run()
            study.archive.write_csv()
    except filelock.Timeout:
        raise UserError(f"another server is saving games in {out}: stop it first, or choose another --out") from None
