"""`play --browser`: serve a study to those who have the secret in its address."""

import hmac
import os
import secrets
import threading

import bottle
import filelock
import waitress

from hanabi_xp.checkpoint import locked
from hanabi_xp.errors import UserError, because, note
from hanabi_xp.evaluation.lineup import Lineup
from hanabi_xp.games.frames import Frame
from hanabi_xp.games.page import as_page
from hanabi_xp.games.study import Study, Unfit

MAX_REQUEST = 4096  # bytes


def make_app(study: Study, secret: str) -> bottle.Bottle:
    app = bottle.Bottle()
    page = as_page(study.lineup.env, live=True)
    one_at_a_time = threading.Lock()

    def require_secret(given: str) -> None:
        bottle.response.set_header("Cache-Control", "no-store")
        if not hmac.compare_digest(given.encode(), secret.encode()):
            bottle.abort(404, "Use the whole address that was printed.")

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
            bottle.response.status = 400
            is_for_the_person = isinstance(error, Unfit)  # Any other message may name the partner.
            return dict(error=str(error) if is_for_the_person else "The server has a problem, which its terminal shows")

    return app


def serve(lineup: Lineup, seat: int, host: str, port: int) -> None:
    """Until Ctrl-C. The secret is kept in --out, so that the address stays the same after a restart."""
    study = Study(lineup, seat)
    study.warm_up()
    path = lineup.args.out / ".secret"
    secret = path.read_text() if path.exists() else secrets.token_urlsafe(16)
    try:
        limits = dict(max_request_body_size=MAX_REQUEST, max_request_header_size=8 * MAX_REQUEST)
        server = waitress.create_server(make_app(study, secret), host=host, port=port, **limits)
    except (OSError, ValueError) as error:
        raise because(f"cannot listen on --host {host} --port {port}", error) from None
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with locked(path.with_name(".lock")):
            with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(secret)
            print(f"Play at http://{host}:{getattr(server, 'effective_port', port)}/{secret}/", flush=True)
            server.run()
    except filelock.Timeout:
        raise UserError(f"another server is saving games in {path.parent}: choose another --out") from None
    study.write_csv()
