"""Admit only the page that was opened from the printed URL."""

import hmac

import flask

_RESPONSE_HEADERS = frozendict(
    {
        "Content-Security-Policy": (
            "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
            "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
        ),
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
)
_MAX_REQUEST_BYTES = 4_000_000


def protect_app(app: flask.Flask, token: str) -> None:
    """Require `token`, a loopback Host and the page's own Origin in every request.

    The token is the first segment of each path. A cookie would also be sent to every other port of this host.
    """
    # Any port is accepted, so that an SSH tunnel works. The name is what defeats DNS rebinding.
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=_MAX_REQUEST_BYTES)

    @app.before_request
    def check_request() -> None:
        request = flask.request
        own_origin = f"http://{request.host}"  # raises SecurityError for an untrusted Host
        if request.headers.get("Origin", own_origin) != own_origin:
            flask.abort(403, "The request's Origin is not this server.")
        given_token = request.path.split("/")[1] or request.args.get("token", "")
        if not hmac.compare_digest(given_token.encode(errors="replace"), token.encode()):
            flask.abort(403, "The token is missing or wrong; open the URL that dtex review printed.")

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_RESPONSE_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response
