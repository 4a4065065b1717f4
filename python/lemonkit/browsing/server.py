"""Serves the review page on 127.0.0.1. Its frames are not de-identified, so only the holder of its link gets in."""

import logging
import secrets
import socket
import threading
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import flask
from werkzeug.serving import make_server

from lemonkit._io.progress import notice
from lemonkit.browsing.session import GridRequest, ReviewSession, VerdictRequest
from lemonkit.dataset import Dataset
from lemonkit.errors import LemonError

HOST = "127.0.0.1"
MAX_REQUEST_BYTES = 1 << 16
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def serve_review(dataset: Dataset, port: int, open_browser: bool, reviewer: str) -> None:
    """Serve a data set's review page until the reviewer finishes, or presses Ctrl-C. Port 0 is any free one."""

    def stop_serving() -> None:
        # `shutdown` waits for the server's loop, so it must not run in a request.
        threading.Thread(target=server.shutdown).start()

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    token = secrets.token_urlsafe(24)
    app = create_app(ReviewSession(dataset, reviewer), token, on_finish=stop_serving)
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise LemonError(f"cannot listen on port {port}: {error.strerror}") from None

    with listener:
        server = make_server(HOST, port, app, threaded=True, fd=listener.fileno())
        _, bound_port = listener.getsockname()
        link = f"http://{HOST}:{bound_port}/{token}/"
        notice(f"Review at {link}")
        if open_browser:
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
        with suppress(KeyboardInterrupt):
            server.serve_forever()


def create_app(session: ReviewSession, token: str, on_finish: Callable[[], None]) -> flask.Flask:
    """Create the web application. All its URLs start with the secret `token`."""
    app = flask.Flask(__name__, static_folder="page", static_url_path=f"/{token}")
    app.config["TRUSTED_HOSTS"] = [HOST, "localhost"]  # against DNS rebinding
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.before_request(_refuse_other_sites)
    app.after_request(_add_security_headers)
    app.register_error_handler(LemonError, _error_response)
    app.register_error_handler(OSError, _error_response)

    api = flask.Blueprint("api", __name__, url_prefix=f"/{token}")
    api.add_url_rule("/videos", view_func=session.overview)
    api.add_url_rule("/videos/<int:video>", view_func=session.video_state)
    api.add_url_rule("/videos/<int:video>/undo", view_func=session.undo_verdict, methods=["POST"])
    api.add_url_rule("/videos/<int:video>/similar/<int:frame>", view_func=session.similar_frames)
    api.add_url_rule("/clusters/<int:page>", view_func=session.clusters)
    api.add_url_rule("/cluster/<int:cluster>", view_func=session.cluster_frames)
    api.add_url_rule("/audit", view_func=session.audit_state)

    @api.get("/")
    def page() -> flask.Response:
        return app.send_static_file("index.html")

    @api.get("/videos/<int:video>/images/<int:frame>")
    def image(video: int, frame: int) -> flask.Response:
        return flask.Response(session.image(video, frame), mimetype="image/jpeg")

    @api.post("/videos/<int:video>/verdicts")
    def add_verdict(video: int) -> dict[str, Any]:
        return session.add_verdict(video, VerdictRequest.parse(flask.request.get_json()))

    @api.get("/videos/<int:video>/stored/<int:frame>")
    def stored_image(video: int, frame: int) -> flask.Response:
        return flask.Response(session.stored_image(video, frame), mimetype="image/jpeg")

    @api.post("/audit")
    def add_grid_verdicts() -> dict[str, Any]:
        return session.add_grid_verdicts(GridRequest.parse(flask.request.get_json()))

    @api.post("/finish")
    def finish() -> flask.Response:
        response = flask.jsonify({})
        response.call_on_close(on_finish)
        return response

    app.register_blueprint(api)
    return app


def _refuse_other_sites() -> None:
    """Refuse cross-site requests. Another site may link to the page itself, but can neither read nor post."""
    request = flask.request
    is_cross_site = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if is_cross_site and request.endpoint != "api.page":
        flask.abort(403)
    if request.method == "POST" and request.origin != f"http://{request.host}":
        flask.abort(403)


def _add_security_headers(response: flask.Response) -> flask.Response:
    response.headers.update(SECURITY_HEADERS)
    return response


def _error_response(error: Exception) -> tuple[dict[str, str], int]:
    return {"error": str(error)}, 400
