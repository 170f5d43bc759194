import ast
import json
import sysconfig
from pathlib import Path

import pytest

from cas.steps.pii.masking import mask


@pytest.mark.parametrize(
    "text",
    [
        "session = aioboto3.Session()",
        "def _basic_auth_str(username: bytes | str, password: bytes | str): ...",
        "login({ username: form.name, userId: currentUser })",
        'xpath = "input[not(@type)]"',
        "out = q@k.transpose(-2, -1)",
        "y = x@self.weight + a@w.data",
        "import torch\nscores = query@keys.data\nbig = 4503599627370449",
        "print scalar(@items);",
        "foreach my $item (@items) {",
        ".a { color: darken(@brand); }",
        "It is wrapped by @functools.wraps here",
        "doi:10.1016/j.cell.2019.05.031",
        "{'48889': {'en': 'T-Mobile'},\n '4915019': {'en': 'Vodafone'}}",
        "perms 0644 0755 0600",
        "Biometrics, 34, 469-474 (1978). It is 2.3257e+95657055186, or 3 + 18873261792*x.",
        "Set the DNS server to 8.8.8.8; your router is 192.168.1.1, in 172.16.0.0/12.",
        'import socket\nHOST = "192.168.1.20"',
        "Oak 398 610 1008\nAsh 412 655 1067",
    ],
)
def test_code_and_figures_stay(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("send(b'ann@example.org')", "send(b'[EMAIL]')"),
        ("h = 'Cookie: sid=31d4d96e407aad42'.strip()", "h = 'Cookie: [COOKIE]'.strip()"),
        ("import os\nphone = 4155552671  # ann@example.org", 'import os\nphone = "[PHONE]"  # [EMAIL]'),
        ("long phone = 4155552671;", 'long phone = "[PHONE]";'),
        ('Try\n```json\n{"phone": 4155552671}\n```', 'Try\n```json\n{"phone": "[PHONE]"}\n```'),
        ('{"phone": 4155552671}\n{"phone": 4155552672}', '{"phone": "[PHONE]"}\n{"phone": "[PHONE]"}'),
        (r'x = "{\"phone\": 4155552671}"', r'x = "{\"phone\": \"[PHONE]\"}"'),
        ("Ann (ann@example.org)", "Ann ([EMAIL])"),
        ("EMAIL=ann@example.org\nphone = 4155552671", 'EMAIL=[EMAIL]\nphone = "[PHONE]"'),
    ],
)
def test_masking_keeps_the_syntax(before, after):
    assert mask(before) == after


def test_a_tool_call_stays_json():
    arguments = {"city": "Paris", "user_id": 4155552671, "phone": 4155552671, "password": 80417392}
    masked = {"city": "Paris", "user_id": "[USERNAME]", "phone": "[PHONE]", "password": "[SECRET]"}
    assert json.loads(mask(json.dumps(arguments))) == masked


def test_real_programs_change_only_in_their_strings_and_comments():
    def skeleton(source):
        return [(type(node), getattr(node, "id", None)) for node in ast.walk(ast.parse(source))]

    library = Path(sysconfig.get_path("stdlib"))
    paths = [path for folder in ("email", "http", "urllib", "logging") for path in (library / folder).glob("*.py")]
    pairs = [(source, mask(source)) for source in (path.read_text(encoding="utf-8") for path in paths)]
    changed = [pair for pair in pairs if pair[0] != pair[1]]
    assert changed and all(skeleton(before) == skeleton(after) for before, after in changed)
