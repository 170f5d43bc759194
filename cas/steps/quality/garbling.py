"""Text that was decoded with the wrong encoding."""

_ROLES = b" " * 128 + b"c" * 64 + b"l" * 64  # of UTF-8's bytes: continuing and leading
_BLANK_ASCII = b" " * 128 + bytes(range(128, 256))
_ASCII, _PRINTABLE = bytes(range(128)), bytes(range(32, 127))
# The encodings for which UTF-8 is mistaken, by the characters that they then give.
_MISTAKES = (
    ("\x80", "\u024f", ("cp1252", "latin-1", "cp1250", "mac-roman")),
    ("\u0400", "\u04ff", ("cp1251",)),
    ("\u0600", "\u06ff", ("cp1256",)),
    ("\u2000", "\u25ff", ("cp1252", "mac-roman", "cp437")),
    ("\u4e00", "\uffff", ("gbk", "cp932")),
)
_TRIED = 120  # characters
_WORD = 6  # characters, with its space


def is_garbled(sample: str, most: float) -> bool:
    """Whether more than this share of a sample's words are damaged. Damage comes as two or three odd characters."""
    if sample.isascii():
        return False
    data = sample.encode()
    if data.translate(_ROLES).count(b"cl") < 2:  # hardly a character beyond ASCII follows another
        return False
    odd = b"".join([run for run in data.translate(_BLANK_ASCII).split() if len(run) > 3]).decode()
    if len(odd) < 6 or min(1, len(odd) / 2 / (len(sample) / _WORD)) <= most:
        return False
    tried = odd[:_TRIED]
    if 3 * len(odd) > len(sample) and (_is_all_accents(tried) or _is_ascii_in_pairs(tried)):
        return True
    usual = sorted(tried[:15])[min(len(tried), 15) // 2]
    encodings = next((names for first, last, names in _MISTAKES if first <= usual <= last), ())
    return any(_spells_utf_8(tried, encoding) for encoding in encodings)


def _is_all_accents(text: str) -> bool:
    """As Chinese, Russian or Greek in an older encoding is, when it is read as Latin-1."""
    latin = max(text.encode("latin-1", "ignore"), text.encode("cp1252", "ignore"), key=len)
    return len(latin) > 0.5 * len(text) and len(set(latin)) > 12


def _is_ascii_in_pairs(text: str) -> bool:
    """As ASCII is, when it is read as UTF-16. Of real Chinese, only about half the bytes are printable."""
    others = text.encode("utf-16-le").translate(None, _PRINTABLE)
    return (
        len(others) < 0.15 * len(text) and len(set(text)) > 30 and sum(each > "\u4e00" for each in text) > len(text) / 3
    )


def _spells_utf_8(text: str, encoding: str) -> bool:
    """Whether the bytes of these characters are UTF-8, which hardly happens by chance."""
    data = text.encode(encoding, "ignore")
    if (size := len(data.translate(None, _ASCII))) < 0.8 * len(text):
        return False
    meant = data.decode(errors="ignore").encode().translate(None, _ASCII)
    return len(meant) > (0.75 if size > 24 else 0.99) * size
