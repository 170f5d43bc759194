"""One spelling for each URL and host, so that they match as people paste them."""

import re

from cas.core.errors import InputError

NORMALISATION_VERSION = 1

_PLAIN = re.compile(
    r"(?:https?://)?(?:www\.(?=[^./]+\.))?((?:[a-z0-9-]+\.)+[a-z]+)(?![^/])((?:/[\w~-][\w~.-]*)*)/?", re.A
)
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*://|(?:urn|dns|mailto|data|doi):", re.I)
_ESCAPE = re.compile(r"%[0-9a-fA-F]{2}")
_UNRESERVED = re.compile(r"[\w~.-]", re.A)
_TRACKING = re.compile(
    r"(?:utm_\w+|fbclid|gclid|gclsrc|dclid|gbraid|wbraid|msclkid|yclid|twclid|ttclid|igshid|mc_cid|mc_eid|_ga|_gl"
    r"|_hsenc|_hsmi|mkt_tok)(?:=|$)",
    re.I,
)


def _one_escape(match: re.Match[str]) -> str:
    character = chr(int(match[0][1:], 16))
    return character if _UNRESERVED.match(character) else match[0].upper()


def _parts(url: str) -> tuple[str, str, str, str] | None:
    """Host, port, path and query, by the WHATWG URL standard; None if there is no host."""
    from ada_url import URL

    try:
        parsed = URL(url if _SCHEME.match(url) else f"http://{url.removeprefix('//')}")
    except ValueError:
        return None
    host = parsed.hostname.rstrip(".").lower()
    if not host:
        return None
    if host.startswith("www.") and host.count(".") > 1:
        host = host[4:]
    port = "" if parsed.port in ("", "80", "443") else f":{parsed.port}"
    query = "&".join(pair for pair in parsed.search[1:].split("&") if pair and not _TRACKING.match(pair))
    return host, port, _ESCAPE.sub(_one_escape, parsed.pathname), _ESCAPE.sub(_one_escape, query and f"?{query}")


def split_url(url: str) -> tuple[str | None, str]:
    """A URL's host and normal form: no scheme, `www.`, fragment or tracking parameter, and a path that ends in /."""
    if plain := _PLAIN.fullmatch(url):
        return plain[1], f"{plain[1]}{plain[2]}/"
    url = url.strip().removeprefix("<").removesuffix(">")
    if parts := _parts(url):
        host, port, path, query = parts
        return host, f"{host}{port}{path.rstrip('/')}/{query}"
    return None, url


def split_prefix(prefix: str) -> tuple[str, str]:
    """A URL prefix's host, and the text that the normal forms under it start with."""
    parts = _parts(prefix.strip().removesuffix("*"))
    if parts is None:
        raise InputError(f"{prefix!r} is not the start of a URL: give one such as https://example.org/blog/")
    host, port, path, query = parts
    return host, f"{host}{port}{path.rstrip('/')}/{query}" if query else f"{host}{port}{path}"


def normal_domain(domain: str) -> str:
    parts = _parts(domain.strip().removeprefix("*").removeprefix("."))
    if parts is None or parts[2].strip("/") or parts[3] or not ("." in parts[0] or ":" in parts[0]):
        raise InputError(f"{domain!r} is not a domain: give one such as example.org, or use a URL or prefix")
    return parts[0]


def host_suffixes(host: str) -> list[str]:
    """The host and each domain above it, short of the top level. An IP address has none above it."""
    if host[-1].isdigit() and host.replace(".", "").isdigit():
        return [host]
    labels = host.split(".")
    return [".".join(labels[start:]) for start in range(max(1, len(labels) - 1))]


def without_credentials(url: str) -> str:
    """Less the user and password before its host. A URL in its path or query is part of the address, and stays."""
    return re.sub(r"^([^/]*//)[^/]*@", r"\1", url)
