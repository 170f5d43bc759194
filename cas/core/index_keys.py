"""The 8-byte keys under which a record is found: by the index, and by standing removal rules.

Keys of URLs, hosts and subjects are keyed with the store's secret, so that a rule does not reveal its value.
"""

import unicodedata
from collections.abc import Iterator

from blake3 import blake3

from cas.core.records import Record
from cas.core.url_masking import masked_url
from cas.core.urls import every_form, host_suffixes, plain_url, redirect_of, split_url

KEY_SIZE = 8
PLAIN_PREFIX = 4  # the keys of ids and bodies start with this many of their own bytes, so abbreviations can be found
SUBJECT_SIZE = 32  # of the digest that ignores case; in format 2, a key of the exact spelling follows it
_CHILD, _DUPLICATE, _FORMAT_1, _POINTER = (bytes(at ^ mask for at in range(256)) for mask in (0x55, 0xAA, 0x33, 0x0F))
_HOSTS_REMEMBERED = 100_000


def id_key(record_id: bytes) -> bytes:
    return record_id[:KEY_SIZE]


def child_key(parent: bytes) -> bytes:
    return parent[:KEY_SIZE].translate(_CHILD)


def duplicate_key(survivor: bytes) -> bytes:
    """Finds the drops that a survivor stands for."""
    return survivor[:KEY_SIZE].translate(_DUPLICATE)


def format_1_keys(keys: bytes) -> bytes:
    """Find what format 1 took for the same value and format 2 does not: a URL's older normal form, or a subject
    whose record does not tell its exact spelling."""
    return keys.translate(_FORMAT_1)


def pointer_keys(keys: bytes) -> bytes:
    """Given the keys of URLs or domains, these find the records that have a target there."""
    return keys.translate(_POINTER)


def targets_of(record: Record) -> Iterator[str]:
    """The URLs that a record points to, as a redirect, a revisit or an opt-out file does."""
    yield from record.get("refers", ())
    if "refers_to_url" in record.get("warc", ()):
        yield record["warc"]["refers_to_url"]
    if target := redirect_of(record):
        yield target


def identity(record: Record) -> bytes:
    """What makes two captures or rows the same, given one source and vantage."""
    where = record.get("row") if record["kind"] == "import" else record.get("time")
    return b"%b %b" % (f"{where!r} {record.get('url')}".encode(), record.get("body", b""))


def split_keys(keys: bytes) -> list[bytes]:
    return [keys[start : start + KEY_SIZE] for start in range(0, len(keys), KEY_SIZE)]


class IndexKeys:
    def __init__(self, secret: bytes) -> None:
        self._fresh = blake3(key=secret).copy
        self._hosts: dict[str, bytes] = {}

    def digest(self, kind: str, value: str) -> bytes:
        return self._fresh().update(f"{kind} {value}".encode(errors="replace")).digest()

    def key(self, kind: str, value: str) -> bytes:
        return self.digest(kind, value)[:KEY_SIZE]

    def url(self, url: str) -> bytes:
        return self.key("url", split_url(url)[1])

    def body(self, digest: bytes) -> bytes:
        """Half keyed, so that nobody can craft a body that shares another's key."""
        return digest[:PLAIN_PREFIX] + self._fresh().update(digest).digest(KEY_SIZE - PLAIN_PREFIX)

    def identity(self, record: Record) -> bytes:
        return self._fresh().update(identity(record)).digest(KEY_SIZE)

    def referral(self, url: str) -> bytes:
        """Finds the captures that point to an opt-out file at this URL."""
        return self.key("refers", split_url(url)[1])

    def subject(self, subject: str) -> bytes:
        """What stands for a data subject in records. Letter case tells ids apart, but not email addresses."""
        exact = unicodedata.normalize("NFKC", subject).strip()
        folded = exact.casefold()
        is_email = "." in exact.partition("@")[2] and not exact.startswith("@")
        return self.digest("subject", folded) + self.key("exact subject", folded if is_email else exact)

    def source(self, name: str) -> str:
        """The id of the source with this name."""
        return self.key("source", name).hex()

    def of_record(self, record_id: bytes, record: Record) -> bytes:
        """Every key of a record, joined. A fetch's or import's first key is that of its identity."""
        if parents := record.get("parents"):
            keys = b"".join(map(child_key, parents))
            if "survivor" in record:
                keys += duplicate_key(record["survivor"])
        else:
            keys = self._fresh().update(identity(record)).digest(KEY_SIZE)
        keys += record_id[:KEY_SIZE] + record.get("erased_text", b"")
        if subject := record.get("subject"):
            keys += subject[:KEY_SIZE] + (subject[SUBJECT_SIZE:] or format_1_keys(subject[:KEY_SIZE]))
        if body := record.get("body"):
            keys += self.body(body)
        if "refers" in record:
            keys += b"".join(map(self.referral, record["refers"]))
        if "status" in record or "warc" in record or "refers" in record:
            keys += pointer_keys(b"".join(map(self._covering, targets_of(record))))
        if url := record.get("url"):
            host: str | None
            if plain := plain_url(url):
                host, normal = plain[1], f"{plain[1]}{plain[2]}/"
            else:  # with the keys by which a near URL, or a rule of format 1, finds this one
                host, normal, stem, old_host, old_normal = every_form(url)
                if stem != normal:
                    keys += self.key("stem", stem)
                if old_normal != normal:
                    keys += format_1_keys(self.key("url", old_normal))
                if old_host and old_host != host:
                    keys += format_1_keys(self._host_keys(old_host))
            keys += self._fresh().update(b"url " + normal.encode()).digest(KEY_SIZE)
            if (printed := masked_url(url)) != url and (alias := split_url(printed)[1]) != normal:
                keys += self.key("url", alias)
            if host:
                keys += self._hosts.get(host) or self._host_keys(host)
                if record.get("role") == "opt_out":
                    keys += self.key("site", host)
        return bytes(keys)

    def _covering(self, url: str) -> bytes:
        """Every key by which a rule, of either format, can cover a URL."""
        forms = dict.fromkeys((split_url(url), split_url(url, 1), split_url(masked_url(url))))
        suffixes = dict.fromkeys(suffix for host, _ in forms if host for suffix in host_suffixes(host))
        keys = [self.key("url", form) for _, form in forms]
        return b"".join(keys + [self.key("domain", suffix) for suffix in suffixes])

    def _host_keys(self, host: str) -> bytes:
        if len(self._hosts) > _HOSTS_REMEMBERED:
            self._hosts.clear()
        keys = self._hosts[host] = b"".join(self.key("domain", suffix) for suffix in host_suffixes(host))
        return keys
