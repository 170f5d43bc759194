"""Values that only their surroundings tell apart: labels at a distance, questions, and the syntax around them."""

import json
import tomllib

import pytest
import yaml

from cas.core.media import CHAT
from cas.steps.engine.base import Document, Keep
from cas.steps.pii.masking import mask
from cas.steps.pii.step import Pii

WORD = "Xk29" + "fjs0qL"
HEX = "9f3b07c1" + "5ad2e864" + "71c0b9e3" + "d48a26f5"
LONG = WORD + "7Tq/Zp1" + "mW8vRb3Hn5" + "Ys6uDe4Gc0Ja9"


@pytest.mark.parametrize(
    "template",
    [
        "- name: DB_PASSWORD\n  value: §",
        'Use {"name": "DB_PASSWORD", "value": "§"} there',
        "**Password:** §",
        "- **Password**: `§`",
        "Password: **§**.",
        "`password`: `§`",
        "__Password:__ §",
        '#define WIFI_PASSWORD "§"',
        "ENV DB_PASSWORD §",
        'ds.setPassword("§");',
        'builder.password("§").build()',
        'char pass[] = "§";',
        'char password[32] = "§";',
        'psk="§"',
        '<add key="ApiKey" value="§"/>',
        '<property name="password">§</property>',
        "<key>Password</key>\n<string>§</string>",
        "password: |\n  §",
        'variable "db_password" {\n  type = string\n  default = "§"\n}',
        "root:§@tcp(db:3306)/x",
        "jdbc:oracle:thin:scott/§@db",
        'getConnection(url, "root", "§")',
        'mysqli_connect("localhost", "root", "§", "shop");',
        'new NetworkCredential("bob", "§")',
        "docker login -u bob -p §",
        "redis-cli -h cache -a §",
        "keytool -list --storepass §",
        "machine example.org login bob password §",
        "machine example.org\n  login bob\n  password §\n",
        "requirepass §",
        "DB_PASSWORD_PROD=§",
        "<td>Password</td><td>§</td>",
        '<input type="password" value="§">',
        "Password:\n```\n§\n```",
        'Dim password As String = "§"',
        "${DB_PASSWORD:-§}",
        'process.env.DB_PASSWORD || "§"',
        "echo bob:§ | chpasswd",
        "unzip -P § a.zip",
        "INSERT INTO u (id, password) VALUES (1, '§'), (now(), '§');",
        "the login is bob / §",
        "| Password | § |",
        "| Team | Password |\n|---|---|\n| Sales | § |\n| Stock | `§` |",
        "user,password\nbob,§",
        "team\tpassword\nsales\t§",
    ],
)
def test_a_password_is_found_by_what_surrounds_it(template):
    assert mask(template.replace("§", WORD)) == template.replace("§", "[SECRET]")
    page = "It was very cold.\n" * 40
    assert mask(page + template.replace("§", WORD)) == page + template.replace("§", "[SECRET]")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("example.org/bot712345678:" + "AA" + HEX + "x/getMe", "example.org/bot[SECRET]/getMe"),
        (f'Client("AC{HEX}", "{HEX[::-1]}")', f'Client("AC{HEX}", "[SECRET]")'),
        ("AK" + "IA" + "Q7RZ2MX4TB6WN3PD," + LONG, "[SECRET],[SECRET]"),
        ('mnemonic = "' + "oak vivid tunnel spoil canyon melt " * 2 + 'drift"', 'mnemonic = "[SECRET]"'),
        (f"postgres://app:p@{WORD}#1@db.example.org/x", "postgres://db.example.org/x"),
        (f"postgres://app:p@s/{WORD}@db:5432/x", "postgres://db:5432/x"),
        ("| Phone | Passport no |\n| 5552671 | X4821937 |", "| Phone | Passport no |\n| [PHONE] | [NATIONAL_ID] |"),
        ("sort code 20-00-00 account 55779911", "sort code [ACCOUNT] account [ACCOUNT]"),
        ("if (phone == 4155552671) {", 'if (phone == "[PHONE]") {'),
        ("cvv 312", "cvv [SECRET]"),
        ("u = {phone: 4155552671, n: 1}", 'u = {phone: "[PHONE]", n: 1}'),
        ("const card = 4111111111111111\n", 'const card = "[CARD]"\n'),
        ("const ids = [4111111111111111, 2];", 'const ids = ["[CARD]", 2];'),
        ("INSERT INTO u (a, phone) VALUES ('x', 4155552671)", "INSERT INTO u (a, phone) VALUES ('x', '[PHONE]')"),
        ("SELECT a FROM u WHERE phone = 4155552671;", "SELECT a FROM u WHERE phone = '[PHONE]';"),
        ("Call me (phone: 4155552671)", "Call me (phone: [PHONE])"),
        ("Registrant Phone: +1.4155552671", "Registrant Phone: [PHONE]"),
        ("Call sales: 415 555 2671", "Call sales: [PHONE]"),
    ],
)
def test_masked(before, after):
    assert mask(before) == after


@pytest.mark.parametrize(
    "text",
    [
        "u := User{Password: pass123, Username: bob42}",
        "login({password: pass1234})",
        "@ivar username: See L{__init__}",
        "[ 412 655 1067]",
        "for such columns, pass 'float64'",
        "the store identified by `configuration`",
        "| Plan | Day Pass |\n| Desk | $100/Month |\n| Room | closed |",
        "x +1.4155552671",
        "415 - 555 - 2671 = -2811",
        "scores 250 300 1200",
        "pp. 201-210 2019",
        "The phone sold 12000000 units",
        "mobile users: 5400000000",
        "| Field | Type |\n| password | varchar(255) |\n| token | string |",
        "**Password:** at least eight characters",
        "- name: DB_PASSWORD\n  value: ${DB_PASSWORD}",
        'boto3.client("s3", "us-east-1")',
        'the secret "ingredient" is salt',
    ],
)
def test_stays(text):
    assert mask(text) == text


def test_settings_still_load():
    assert tomllib.loads(mask("phone = 4155552671 # home\n")) == {"phone": "[PHONE]"}
    text = "url: 93.184.216.34:8080\nwho: bob@example.org (Bob's)\nto: [x bob@example.org]\nann@example.org: 1\n"
    assert yaml.safe_load(mask(text)) == {
        "url": "[IP]:8080",
        "who": "[EMAIL] (Bob's)",
        "to": ["x [EMAIL]"],
        "[EMAIL]": 1,
    }


def personal(*turns):
    pytest.importorskip("wordfreq", reason="needs the 'entities' extra")
    row = {"messages": [{"role": "user", "content": turn} for turn in turns]}
    result = Pii(k=1)(Document("id", json.dumps(row).encode(), CHAT, personal=True))
    assert isinstance(result, Keep)
    held = {("pii", "L2"), ("review", "sensitive")} & set(result.findings)
    return held.pop()[1] if held else (json.loads(result.text) if result.text else row)["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("question", "answer", "outcome"),
    [
        ("What is your password?", WORD + "!", "[SECRET]"),
        ("Your passport number?", "sure, X4821937", "sure, [NATIONAL_ID]"),
        ("What is your address?", "14 the green, ely", "[ADDRESS]"),
        ("Your surname?", "green", "[NAME]"),
        ("请问您贵姓？", "免贵姓高", "免贵姓[NAME]"),
        ("What is your yearly income?", "54000", "L2"),
        ("Do you have any medical conditions?", "yes, type 2", "L2"),
        ("Have you ever been convicted?", "yes", "sensitive"),
        ("Do you have any medical conditions?", "no", "no"),
        ("What is your password?", "i forgot it", "i forgot it"),
        ("What is your favourite colour?", "green", "green"),
        ("hi", "Agent: Your surname?\nUser: green", "Agent: Your surname?\nUser: [NAME]"),
    ],
)
def test_an_answer_is_read_under_its_question(question, answer, outcome):
    assert personal(question, answer) == outcome


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("my husband hits me", "sensitive"),
        ("i dont want to be alive anymore", "sensitive"),
        ("我有案底，能考公吗", "sensitive"),
        ("我去年做了人流", "L2"),
        ("ive got ms and my legs are getting worse, any tips?", "L2"),
        ("my a1c is 9.2, is that bad?", "L2"),
        ("been sober 3 years, still go to aa", "L2"),
        ("ship to house no 12, sector 21, gurgaon 122016", "ship to [ADDRESS]"),
        ("i live at rose cottage, mill lane, little wittering", "i live at [ADDRESS]"),
        ("my twitter is tombaker92", "my twitter is [USERNAME]"),
        ("my discord is xx_slayer_xx", "my discord is [USERNAME]"),
        ("my insta is tom.baker_92", "my insta is [USERNAME]"),
        ("林です", "[NAME]です"),
        ("我手机号幺三八一二三四五六七八", "我手机号[PHONE]"),
        ("salut moi c'est jean petit", "salut moi c'est [NAME]"),
        ("cheers, rose white", "cheers, [NAME]"),
        ("def f(alice, bob):\n    return jacobi(alice) + bob\nwhy does it fail?", None),
        ("Use `pearson(alice, bob)` only.", None),
        ("how do i make gnocchi alla sorrentina?", None),
        ("si", None),
        ("grüß hannes von mir", "grüß [NAME] von mir"),
        ("my twitter is down", None),
        ("my brother beats me at chess", None),
        ("my zodiac sign is cancer, what's my horoscope?", None),
    ],
)
def test_a_personal_message(text, outcome):
    assert personal(text) == (outcome or text)
