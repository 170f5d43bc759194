"""The `extract` step: a page's main text, as UTF-8."""

from collections.abc import Mapping
from typing import Any

from cas.core.errors import InputError
from cas.core.media import HTML
from cas.steps.base import Document, Drop, Keep, Step


class Extract(Step):
    name = "extract"
    version = "1"

    def __init__(self, engine: str = "resiliparse") -> None:
        if engine not in ("resiliparse", "trafilatura"):
            raise InputError(f"extract has no engine {engine!r}: choose resiliparse or trafilatura")
        self.engine = engine

    @property
    def parameters(self) -> Mapping[str, Any]:
        return {"engine": self.engine}

    def __call__(self, document: Document) -> Keep | Drop:
        from resiliparse.extract.html2text import extract_plain_text
        from resiliparse.parse.encoding import bytes_to_str, detect_encoding

        if document.media_type not in HTML:
            return Keep()
        html = bytes_to_str(
            document.body, document.charset or detect_encoding(document.body, from_html_meta=True) or "utf-8"
        )
        text = extract_plain_text(html, main_content=True, alt_texts=False, list_bullets=False).strip()
        return Keep(text=text) if text else Drop("no_text")
