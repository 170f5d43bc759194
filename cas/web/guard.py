"""The one place where a request is admitted: its host, its token, its role and, for a form, its origin."""

import hmac
import secrets
import threading
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from flask import abort, g, request

from cas.core.times import monotonic
from cas.web.roles import may
from cas.web.routes import LARGEST_UPLOAD, ROUTES
from cas.web.tokens import Token, Tokens

PUBLIC = frozenset({"static", "sign_in_form", "sign_in"})  # they show nothing of the store
SESSION_SECONDS = 12 * 3600
_SESSIONS_PER_TOKEN = 20
_LOOPBACK = frozenset({"localhost", "127.0.0.1", "::1"})


@dataclass
class Session:
    """The cookie holds only a session's random name, since browsers also send it to the host's other ports."""

    secret: str = field(repr=False)
    ends: float
    csrf: str
    notice: str = ""


class Guard:
    def __init__(self, tokens: Tokens, url: str | None) -> None:
        public = urlsplit(url or "")
        self.tokens, self.secure = tokens, public.scheme == "https"
        self.cookie = f"{'__Host-' if self.secure else ''}prov-{tokens.folder.name[:8]}"
        self._hosts = _LOOPBACK | {public.hostname or "localhost"}
        self._origin = f"{public.scheme}://{public.netloc.lower()}"
        self._sessions: dict[str, Session] = {}
        self._lock = threading.Lock()
        self._key = secrets.token_bytes()

    def open_session(self, secret: str) -> str:
        name = secrets.token_urlsafe()
        csrf = hmac.new(self._key, secret.encode(), "sha256").hexdigest()  # so a tab outlives signing in again
        with self._lock:
            live = {key: each for key, each in self._sessions.items() if each.ends > monotonic()}
            for oldest in [key for key, each in live.items() if each.secret == secret][: 1 - _SESSIONS_PER_TOKEN]:
                del live[oldest]
            self._sessions = {**live, name: Session(secret, monotonic() + SESSION_SECONDS, csrf)}
        return name

    def close_session(self) -> None:
        with self._lock:
            self._sessions.pop(request.cookies.get(self.cookie, ""), None)

    def admit(self) -> None:
        """Runs before every request. It leaves the token's holder in `g.holder`, or ends the request."""
        g.api = request.path == "/api" or request.path.startswith("/api/")
        g.holder = g.session = None
        self._check_host()
        if request.method == "POST" and not g.api:
            self._check_origin()
        if request.endpoint in PUBLIC:
            return
        g.holder = self._by_header() if g.api else self._by_cookie()
        if g.holder is None:
            abort(401, "this needs a valid token: it may have expired or been revoked, so ask the store's owner")
        if request.routing_exception:
            return  # Flask answers that there is no such route
        if request.endpoint == "sign_out":
            return  # from any tab of this site, whoever was signed in when it was opened
        found = ROUTES.get(str(request.endpoint).removeprefix("api_"))
        if not may(g.holder.role, found.right if found else None):
            abort(403, f"the {g.holder.role} role may not {found.right.value if found else 'use this route'}")
        if found and found.uploads:
            request.max_content_length = request.max_form_memory_size = LARGEST_UPLOAD
        sent = request.form.get("csrf", "") if request.method == "POST" and not g.api else None
        if sent is not None and not hmac.compare_digest(sent.encode(), g.session.csrf.encode()):
            abort(403, "the form is out of date, or did not come from this site: load its page again")

    def _check_host(self) -> None:
        """Refuse an unknown Host header, against DNS rebinding."""
        host = request.host.lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if name not in self._hosts:
            abort(421, "the server does not answer to this host name: start it with --url and the address in use")

    def _check_origin(self) -> None:
        """Refuse a form from another site. This also protects the login form, which has no session's secret."""
        own = (None, self._origin, f"http://{request.host}")
        if request.origin not in own or request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
            abort(403, "the form was sent from another site")

    def _by_header(self) -> Token | None:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        return self.tokens.holder(secret.strip()) if scheme.lower() == "bearer" else None

    def _by_cookie(self) -> Token | None:
        session = self._sessions.get(request.cookies.get(self.cookie, ""))
        if session is None or session.ends <= monotonic():
            return None
        g.session = session
        return self.tokens.holder(session.secret)
