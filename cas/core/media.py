"""Media types that the product tells apart."""

import re

TEXT = "text/plain"
CHAT = "application/x-chat+json"  # a chat or instruction row: a JSON object of its structured columns
HTML = frozenset({"text/html", "application/xhtml+xml"})
TEXTUAL = frozenset({TEXT, CHAT, "text/markdown"})

# Whatever it is called, a body that starts like this is not training text.
looks_like_html = re.compile(
    rb"(?:\xef\xbb\xbf)?\s{0,999}+(?=<)(?:(?:<\?xml[^>]{0,999}>|<!--(?:(?!-->).){0,9999}+-->)\s{0,999}+){0,9}+"
    rb"<(?:!doctype\s+html|(?:html|head|body)[\s>]"
    rb"|(?:div|p|h[1-6]|article|section|main|table|[uo]l|script|style|meta|title)(?:\s[^<>]{0,999})?>.{0,99999}?</[a-z]\w*>)",
    re.I | re.S,
).match
