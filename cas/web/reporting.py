"""Routes for reports."""

from cas.core import refs
from cas.core.encoding import Object
from cas.reports import report as reports
from cas.web.roles import Right
from cas.web.routes import Call, File, route

_REPORT_FORMS = {
    "html": ("html", "text/html"),
    "markdown": ("md", "text/markdown"),
    "json": ("json", "application/json"),
    "csv": ("csv", "text/csv"),
}


@route("GET", "/reports", Right.AUDIT, "reports.html")
def report_kinds(call: Call) -> Object:
    names = call.view.ref_names(refs.SNAPSHOT)[::-1]
    return {"kinds": list(reports.REPORTS), "snapshots": names, "answers": call.answers is not None}


@route("GET", "/report", Right.AUDIT)
def report(call: Call) -> File:
    """A report that lacks answers says that it is a draft, and marks each blank."""
    kind, form = call.choice("kind", list(reports.REPORTS)), call.choice("format", list(_REPORT_FORMS), "html")
    snapshot = call.text("snapshot")
    made = reports.report(call.store, kind, snapshot, answers=call.answers, draft=True, sme=call.flag("sme"))
    suffix, media_type = _REPORT_FORMS[form]
    return File(f"{kind}-{snapshot}.{suffix}", media_type, getattr(made, form)().encode())
