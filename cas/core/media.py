"""Media types that the product tells apart."""

TEXT = "text/plain"
CHAT = "application/x-chat+json"  # a chat or instruction row: a JSON object of its structured columns
HTML = frozenset({"text/html", "application/xhtml+xml"})
