"""The WSGI application: routes, signing in, errors and the headers that every answer carries."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import orjson
from flask import Flask, Response, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from jinja2 import StrictUndefined
from werkzeug.datastructures import CombinedMultiDict
from werkzeug.exceptions import HTTPException

from cas.core.errors import DamagedError, InputError, ProvError, RefusedError
from cas.store.store import PathLike, Store
from cas.web import access, auditing, browsing, catalogue, governing, searching, streaming, wording  # noqa: F401  (they register routes)
from cas.web.guard import Guard
from cas.web.masking import outgoing
from cas.web.roles import Right, may
from cas.web.routes import ROUTES, BusyError, Call, File, Route
from cas.web.tokens import Tokens

LARGEST_REQUEST = 1 << 20
_PAGE_POLICY = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; form-action 'self'"
_FILE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; form-action 'none'; sandbox allow-downloads"
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_STATUSES = {InputError: 400, RefusedError: 403, BusyError: 503}
_OWN_PATH = re.compile(r"/(?:[a-z][!-\[\]-~]*)?")  # so that signing in cannot lead to another site


def create_app(store: Store, *, url: str | None = None, answers: PathLike | None = None) -> Flask:
    """`url` is the address that users type, if it is not a loopback one. `answers` is the file that reports use."""
    app, guard = Flask(__name__), Guard(Tokens(store), url)
    app.config.update(MAX_CONTENT_LENGTH=LARGEST_REQUEST, PROVIDE_AUTOMATIC_OPTIONS=False)
    app.jinja_options = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(wording.FILTERS)
    app.jinja_env.globals.update(may=lambda right: may(g.holder.role, Right[right]), notice=_take_notice)
    app.before_request(guard.admit)
    app.after_request(partial(_with_headers, guard))
    app.register_error_handler(Exception, partial(_failure, app))
    for name, each in ROUTES.items():
        answer = partial(_answer, store, answers, each)
        app.add_url_rule(f"/api{each.path}", f"api_{name}", answer, methods=[each.method])
        if not each.api_only:
            app.add_url_rule(each.path, name, answer, methods=[each.method])
    app.add_url_rule("/sign-in", "sign_in_form", lambda: render_template("sign_in.html", refused=False))
    app.add_url_rule("/sign-in", "sign_in", partial(_sign_in, guard), methods=["POST"])
    app.add_url_rule("/sign-out", "sign_out", partial(_sign_out, guard), methods=["POST"])
    return app


def _fields() -> Mapping[str, Any]:
    if request.method != "POST":
        return request.args
    if not g.api:
        return CombinedMultiDict([request.form, request.files])
    try:
        fields = orjson.loads(request.get_data())
    except orjson.JSONDecodeError:
        fields = None
    if not isinstance(fields, dict):
        raise InputError("the request's body must be one JSON object")
    return fields


def _json(value: object, status: int = 200) -> Response:
    return Response(orjson.dumps(value), status, mimetype="application/json")


def _shown(value: Any, call: Call | None = None) -> Any:
    return value if g.get("holder") and may(g.holder.role, Right.RAW) else outgoing(value, call)


def _answer(store: Store, answers: PathLike | None, route: Route) -> ResponseReturnValue:
    result = route.handler(call := Call(store, g.holder, _fields(), answers, is_api=g.api))
    if isinstance(result, File):
        g.file = True
        disposition = "inline" if result.type == "text/html" else "attachment"
        headers = {"Content-Disposition": f'{disposition}; filename="{re.sub(r"[^A-Za-z0-9.-]", "_", result.name)}"'}
        return Response(result.data, mimetype=result.type, headers=headers)
    result = _shown(result, call) if route.masked else result
    if g.api:
        return _json(result)
    if route.redirect_to:
        redirect_to = route.redirect_to(result)
        g.session.notice = redirect_to.notice
        return redirect(url_for(redirect_to.route, **redirect_to.fields), 303)
    return render_template(str(route.template), **result)


def _take_notice() -> str:
    notice, g.session.notice = g.session.notice, ""
    return str(notice)


def _sign_in(guard: Guard) -> ResponseReturnValue:
    secret, redirect_to = request.form.get("token", "").strip(), request.args.get("next", "")
    if not guard.tokens.holder(secret):
        return render_template("sign_in.html", refused=True), 401
    guard.close_session()
    response = redirect(redirect_to if _OWN_PATH.fullmatch(redirect_to) else "/", 303)
    response.set_cookie(guard.cookie, guard.open_session(secret), httponly=True, samesite="Lax", secure=guard.secure)
    return response


def _sign_out(guard: Guard) -> ResponseReturnValue:
    guard.close_session()
    response = redirect(url_for("sign_in_form"), 303)
    response.delete_cookie(guard.cookie, secure=guard.secure)
    return response


def _failure(app: Flask, error: Exception) -> ResponseReturnValue:
    """What the library did not foresee may quote stored text or paths, so only the server's own log gets it."""
    if isinstance(error, HTTPException):
        status, message = error.code or 500, str(error.description)
    elif isinstance(error, ProvError) and not isinstance(error, DamagedError):
        status, message = _STATUSES.get(type(error), 403), _shown(str(error))
    else:
        app.logger.error("%s failed", request.endpoint, exc_info=error)
        status, message = 500, "the server could not do this: ask its owner to read its log and to verify the store"
    if g.api:
        return _json({"ok": False, "error": message}, status), {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    if status == 401:
        redirect_to = request.full_path.rstrip("?") if request.method != "POST" else "/"
        return redirect(url_for("sign_in_form", next=None if redirect_to == "/" else redirect_to), 303)
    return render_template("error.html", status=status, message=message), status


def _with_headers(guard: Guard, response: Response) -> Response:
    policy = _FILE_POLICY if g.get("file") else _PAGE_POLICY
    response.headers.update(_HEADERS)
    response.headers["Content-Security-Policy"] = f"{policy}; base-uri 'none'; frame-ancestors 'none'"
    if guard.secure:
        response.headers["Strict-Transport-Security"] = "max-age=31536000"
    return response
