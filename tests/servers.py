"""A web server on loopback, for the tests of plugins that speak HTTP."""

import threading
from contextlib import contextmanager

from werkzeug import Request
from werkzeug.serving import make_server


@contextmanager
def serving(answer):
    """`answer` maps a werkzeug request to its response. Yields the server's address."""
    server = make_server("127.0.0.1", 0, Request.application(answer), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        server.server_close()
