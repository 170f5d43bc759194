import ast
import random
import string

import pytest

from cas.steps.pii.masking import catch_up, mask


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


HEX, UPPER = "0123456789abcdef", string.ascii_uppercase + "234567"
WEAK = "hunter" + "2"
BEGIN, END = (f"-----{word} RSA " + "PRIVATE KEY-----" for word in ("BEGIN", "END"))


@pytest.mark.parametrize(
    "secret",
    [
        "AK" + "IA" + made_up(16, UPPER),
        "gh" + "p_" + made_up(36),
        "github" + "_pat_" + made_up(22) + "_" + made_up(59),
        "s" + "k-proj-" + made_up(48),
        "s" + "k-ant-api03-" + made_up(90),
        "s" + "k-" + made_up(32, HEX),
        "s" + "k_live_" + made_up(24),
        "xo" + "xb-1234567890-" + made_up(24),
        "AI" + "za" + made_up(35),
        "h" + "f_" + made_up(34, string.ascii_letters),
        "gl" + "pat-" + made_up(20),
        "S" + "G." + made_up(22) + "." + made_up(43),
        "123456789:" + "AA" + made_up(33),
        "ey" + "J" + made_up(20) + ".ey" + "J" + made_up(40) + "." + made_up(43),
        "$2" + "b$12$" + made_up(53),
    ],
    ids=lambda secret: secret[:4],
)
def test_an_issued_secret_needs_no_name(secret):
    assert mask(f"I used {secret} for it") == catch_up(f"I used {secret} for it") == "I used [SECRET] for it"
    assert mask(f"用{secret}吧") == "用[SECRET]吧"


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ('AWS_SECRET_ACCESS_KEY = "{}"', made_up(13) + "/" + made_up(17) + "EXAMPLEKEY"),
        ('AWS_SECRET_ACCESS_KEY = "{}"', "wJalrXUtnFEMI/K7MDENG/" + "bPxRfiCYEXAMPLEKEY"),
        ('if (password == "{}") return;', WEAK),
        ("machine example.org login ann password {}", made_up(24)),
        ('{{"auth": "{}"}}', made_up(26) + "=="),
        ("aws_secret_access_key = {}\n", made_up(40)),
        ("export DB_PASSWORD={}\n", "swordfish"),
        ("DB_PASS={}", "super" + "secret"),
        ("db:\n  password: {}\n  port: 5432", "swordfish"),
        ("connect(user=name, password='{}')", WEAK),
        ('password: str = "{}"', "correct horse battery staple"),
        ('const apiKey = "{}";', made_up(32, HEX)),
        ('token := "{}"', made_up(24)),
        ("$config['secret'] = '{}';", "p4$$-w0rd!"),
        ("'client_secret' => '{}',", made_up(20)),
        ('{{"password": "{}"}}', WEAK),
        ('SECRET_KEY = "{}"', "django-insecure-" + made_up(30) + "(#@"),
        ('os.getenv("DB_PASSWORD", "{}")', WEAK),
        ("Server=db;Password={};Encrypt=true", "Tr0ub4dor!x"),
        ("AccountKey={};EndpointSuffix=core", made_up(86) + "=="),
        ("<password>{}</password>", WEAK),
        ("curl -H 'Authorization: Bearer {}' localhost", made_up(30)),
        ("Authorization: Basic {}", made_up(26) + "=="),
        ("curl -u ann:{} localhost", WEAK),
        ("mysql -u root -p{} shop", WEAK),
        ("CREATE USER ann IDENTIFIED BY '{}';", WEAK),
        ("https://hooks.slack.com/services/T0001/B0001/{}", made_up(24)),
        ("my password is {}, help", WEAK),
        ("the wifi password is {}.", "Sunny_day"),
        ("mein Passwort ist {}", WEAK),
        ("我的密码是{}，别告诉别人", "abc" + "123456"),
        ("密码{}", "qwe" + "8899"),
        ("my api key is {} and it fails", made_up(32)),
    ],
    ids=lambda value: value[:16] if "{" in value else "",
)
def test_a_secret_is_known_by_its_name(template, secret):
    assert mask(template.format(secret)) == template.format("[SECRET]")


@pytest.mark.parametrize("password", [WEAK, "p@ss" + "w0rd", "a$b^c" + "9!", "x#y" + "?z1"])
@pytest.mark.parametrize("url", ["postgres://ann:{}@db.example.org:5432/shop", "redis://:{}@cache:6379"])
def test_a_password_leaves_a_url_and_the_host_stays(url, password):
    masked = mask(f"Use {url.format(password)} now")
    assert password[:3] not in masked and password[-3:] not in masked
    assert masked.endswith(url.rpartition("@")[2] + " now")


def test_a_private_key_goes_however_it_is_written():
    lines = [made_up(64), made_up(63) + "+", made_up(10) + "=="]
    block = "\n".join([BEGIN, *lines, END])
    assert mask(block) == f"{BEGIN}\n[SECRET]\n{END}"
    assert mask(f"{BEGIN}\n{lines[0]}\n{lines[1]}") == f"{BEGIN}\n[SECRET]"
    in_pieces = "KEY = (\n" + "".join(f'    b"{line}\\n"\n' for line in block.split()[4:-4]) + ")"
    for code in (
        f"KEY = {block!r}",
        in_pieces.replace("(\n", f'(\n    b"{BEGIN}\\n"\n').replace(")", f'    b"{END}"\n)'),
    ):
        masked = mask(code)
        ast.parse(masked)
        assert not any(line in masked for line in lines)


@pytest.mark.parametrize(
    "text",
    [
        *(
            f'password = "{value}"'
            for value in ("<your password>", "changeme", "${DB_PASSWORD}", "********", "{{ vault.pw }}", "password", "")
        ),
        'api_key = "YOUR_API_KEY"',
        'api_key = "s' + "k-" + "x" * 40 + '"',
        "OPENAI_API_KEY=s" + "k-your-key-goes-here-please",
        "DB_PASSWORD=$DB_PASSWORD",
        "postgres://user:password@db.example.org/shop",
        "https://api.example.org/v1?api_key=YOUR_API_KEY&q=1",
        "ssh://git@github.com/org/repo.git",
        "Authorization: Bearer <token>",
        f"{BEGIN}\n...\n{END}",
        'password = os.environ["DB_PASSWORD"]',
        "self.password = password2",
        "connect(password=password, token=self.token2)",
        'password = input("Password: ") + str("x")',
        "interface User {\n  password: string;\n}",
        '{"password": "Enter your password", "eos_token": "<|endoftext|>", "key": "user_name_2"}',
        "My password is incorrect. The password is 8 characters long.",
        "Secret: nobody knows it. Password: at least eight letters",
        f'public_key = "{made_up(44)}"',
        "pip install s" + "k-learn-extra-estimators",
    ],
    ids=lambda text: text[:24],
)
def test_a_placeholder_is_no_secret(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    "alphabet", [string.ascii_letters + string.digits + "+/", string.ascii_lowercase + string.digits, HEX]
)
@pytest.mark.parametrize("template", ['api_key = "{}"', "AUTH_TOKEN={}", "gh" + "p_{}"])
def test_random_secrets_are_seldom_taken_for_words(template, alphabet):
    chance = random.Random(1)
    letters = alphabet.strip("+/") if template.startswith("gh") else alphabet
    texts = [template.format("".join(chance.choices(letters, k=32))) for _ in range(500)]
    assert sum(mask(text) == text for text in texts) <= 2
