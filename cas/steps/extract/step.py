"""The `extract` step: a page's main text, as UTF-8."""

from codecs import BOM_UTF8
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from cas.core.errors import InputError, import_extra
from cas.core.media import HTML
from cas.steps.engine.base import Document, Drop, Keep, Step

ENGINES = ("rules", "trafilatura")
_FORMER_NAMES = {"resiliparse": "rules"}


class Extract(Step):
    name = "extract"
    version = "2"
    reads = ("text", "markup")

    def __init__(self, engine: str = "rules") -> None:
        self.engine = _FORMER_NAMES.get(engine, engine)
        if self.engine not in ENGINES:
            raise InputError(f"extract has no engine {engine!r}: choose {' or '.join(ENGINES)}")

    @property
    def parameters(self) -> Mapping[str, Any]:
        return {"engine": self.engine}

    def prepare(self) -> None:
        for module in ("cas.steps.extract.main_text", "cas.steps.extract.nesting", "w3lib.encoding"):
            import_module(module)
        if self.engine == "trafilatura":
            import_extra("trafilatura", "trafilatura")

    def __call__(self, document: Document) -> Keep | Drop:
        if document.media_type in HTML:
            return self._page(document)
        # Only a body that does not survive a round trip through UTF-8 is in a legacy encoding.
        if document.media_type.startswith("text/") and document.text.encode() != document.body:
            return Keep(text=decode(document))
        return Keep()

    def _page(self, document: Document) -> Keep | Drop:
        from cas.steps.extract.main_text import main_text  # both load native libraries
        from cas.steps.extract.nesting import too_deep

        encoding, html = _decoded(document)
        as_it_came = encoding == "utf-8" and "\ufffd" not in html  # as most are, and encoding again is slow
        utf8 = document.body.removeprefix(BOM_UTF8) if as_it_came else html.encode(errors="replace")
        if too_deep(html, utf8):
            return Drop("too_deep")
        if self.engine == "trafilatura":
            text = import_extra("trafilatura", "trafilatura").extract(html, include_comments=False)
        else:
            text = main_text(utf8, document.url)
        return Keep(text=text) if text else Drop("no_text")


def decode(document: Document) -> str:
    """As a browser does: by a byte order mark, the header, a <meta> tag, or else a guess from the bytes."""
    return _decoded(document)[1]


def _decoded(document: Document) -> tuple[str, str]:
    from w3lib.encoding import html_to_unicode

    header = document.charset and f"{document.media_type}; charset={document.charset}"
    return html_to_unicode(header, document.body, url=document.url)
