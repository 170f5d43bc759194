import random
import runpy
from itertools import product
from pathlib import Path

import pytest

import cas
from cas.core import urls
from cas.core.errors import InputError


@pytest.mark.parametrize(
    "pasted",
    [
        "http://example.org/a/b",
        "example.org/a/b/",
        "//WWW.Example.ORG./a/b#top",
        " <https://example.org:443/a/./c/../b> ",
        "https://user:secret@example.org/%61/b?utm_source=x&fbclid=1",
    ],
)
def test_spellings_of_one_url(pasted):
    assert urls.split_url(pasted) == ("example.org", "example.org/a/b/")


@pytest.mark.parametrize(
    "other", ["example.org/A/b", "example.org/a/b?page=2", "example.org:8080/a/b", "example.org/a%2Fb"]
)
def test_what_may_be_another_page_stays_apart(other):
    assert urls.split_url(other)[1] != "example.org/a/b/"


def test_international_names_and_paths():
    assert urls.split_url("https://Bücher.example/größe") == urls.split_url("xn--bcher-kva.example/gr%c3%b6%C3%9Fe")
    assert urls.normal_domain("*.例え.jp") == "xn--r8jz45g.jp"


def test_the_fast_path_agrees_with_the_parser():
    chooser = random.Random(1)
    hosts = ["www.com", "www.a.org", "www.www.b.org", "a-.b.example", "wwwx.org", "1.2.example"]
    for _ in range(2000):
        path = "".join(chooser.choices(["/", "/", "a", "B", ".", "..", "~", "-", "_"], k=chooser.randrange(7)))
        url = f"{chooser.choice(['https://', ''])}{chooser.choice(hosts)}/{path}"
        assert urls.split_url(url) == urls.split_url(f"{url}#a fragment"), url


def test_every_form_is_what_the_parser_gives():
    chooser = random.Random(3)
    hosts = ["https://a.example", "http://www.www.b.org", "www.com", "https://xn--a.org", "https://m.a-.example"]
    pieces = [*"aB1//.~'( é?&&==+%_,:;@|^`{[\\<*$", "%27", "%2e", "%C3%A9", "&amp;", "utm_x=1", "amp", "&b=2", "&a"]
    for _ in range(5000):
        rest = "".join(chooser.choices(pieces, k=chooser.randrange(6)))
        url = f"{chooser.choice(hosts)}{chooser.choice(['/', '/p?', '?z=1&'])}{rest}x"
        host, normal = urls.split_url(parsed := f"{url}#a fragment")  # no shortcut takes a space
        expected = host, normal, urls.stem_of(normal), *urls.split_url(parsed, 1)
        assert urls.every_form(url) == expected, url
        assert (urls.split_url(url), urls.split_url(url, 1)) == (expected[:2], expected[3:]), url


def test_suffixes_stop_short_of_the_top_level():
    assert urls.host_suffixes("a.b.example.org") == ["a.b.example.org", "b.example.org", "example.org"]
    assert urls.host_suffixes("192.0.2.1") == ["192.0.2.1"]


@pytest.mark.parametrize("wrong", ["org", "example.org/page", "", "two words.org"])
def test_what_is_not_a_domain_is_refused(wrong):
    with pytest.raises(InputError, match="not a domain"):
        urls.normal_domain(wrong)


def test_a_prefix_keeps_its_end_as_typed():
    assert urls.split_prefix("https://www.example.org/blog") == ("example.org", "example.org/blog")
    assert urls.split_prefix("example.org") == ("example.org", "example.org/")


def awkward_urls(count):
    chooser = random.Random(2)
    pieces = [*"aB/.~'( é?&=+#!%", "%27", "%2F", "%c3%a9", "e\u0301", "%20", "&amp;", "utm_x=1", "%25", "%ff", "#/"]
    hosts = ["https://a.example", "WWW.b.example:443", "http://m.c.example:81", "bücher.example"]
    return [f"{chooser.choice(hosts)}/{''.join(chooser.choices(pieces, k=chooser.randrange(9)))}" for _ in range(count)]


def test_a_normal_form_is_its_own_and_the_checker_knows_it():
    checker = runpy.run_path(str(Path(cas.__file__).parent / "audit" / "data" / "check.py"))
    for url in awkward_urls(3000):
        normal = urls.split_url(url)[1]
        assert urls.split_url(normal)[1] == normal and urls.is_normal("url", normal, 2), url
        for version, value in product((1, 2), (url, normal, url.partition("//")[2])):
            assert checker["is_normal"]("url", value, version) == urls.is_normal("url", value, version), value


def test_form_1_keeps_its_spellings():
    assert urls.split_url("https://www.a.example/it%27s/?b=1&a=%7e#!x", 1)[1] == "a.example/it%27s/?b=1&a=~"


def test_a_url_of_many_labels_has_few_suffixes():
    assert len(urls.host_suffixes("a." * 30_000 + "example")) < 130
