import json
import pickle
import random

import pytest

from cas.core.errors import InputError
from cas.core.media import CHAT, TEXT
from cas.steps.engine.base import Document, Drop, Keep
from cas.steps.quality import Quality, language

TEXTS = {
    "en": "The river rose during the night, and by morning the ferry could no longer reach the other bank. "
    "People who work in the town had to walk to the old bridge, which took them most of an hour.",
    "de": "Der Fluss ist in der Nacht gestiegen, und am Morgen konnte die Fähre das andere Ufer nicht mehr erreichen. "
    "Wer in der Stadt arbeitet, musste bis zur alten Brücke gehen und brauchte dafür fast eine Stunde.",
    "ru": "Ночью река поднялась, и утром паром уже не мог добраться до другого берега. Тем, кто работает в городе, "
    "пришлось идти пешком до старого моста, и это заняло почти час.",
    "zh": "河水在夜里上涨，到了早晨，渡船已经无法到达对岸。在城里工作的人只好步行去老桥，走了将近一个小时。",
    "ja": "夜のうちに川の水が増え、朝には渡し船が向こう岸へ行けなくなった。町で働く人は古い橋まで歩いた。",
    "th": ("น้ำในแม่น้ำสูงขึ้นในตอนกลางคืน พอถึงตอนเช้าเรือข้ามฟากก็ไปอีกฝั่งไม่ได้ คนที่ทำงานในเมืองต้องเดินไปที่สะพานเก่า"),
}
ENGLISH = TEXTS["en"]


def judge(text, media_type=TEXT, **options):
    return Quality(**options)(Document("id", text.encode(), media_type))


@pytest.mark.parametrize("code", TEXTS)
def test_prose_is_kept_in_any_script(code):
    assert judge(TEXTS[code]) == Keep(findings=[("language", code)])


def test_no_letters_no_language():
    assert language("") == language("12 + 34") == "und"


@pytest.mark.parametrize(
    ("reason", "text"),
    [
        ("empty", " \n"),
        ("garbled", ENGLISH.replace("e", "\ufffd")),
        ("too_short", "Hello there."),
        ("too_short", "你好，世界。"),
        ("long_words", ("abcdef" * 10 + " ") * 30),
        ("symbols", ENGLISH.replace(" ", " #*#*# ")),
        ("digits", " ".join(map(str, range(1000, 1100)))),
        ("boilerplate", "Please enable JavaScript. " + "Your browser cannot show this page without it. " * 3),
        ("repeated_lines", (ENGLISH + "\n") * 3),
        ("repeated_phrases", "buy cheap shoes now " * 30),
        ("repeated_phrases", "点击这里购买" * 30),
        ("short_lines", "\n".join(sorted(set(ENGLISH.split())))),
        (
            "ellipsis_lines",
            "\n".join(f"{word} starts the {word} story of {word}..." for word in sorted(set(ENGLISH.split()))),
        ),
    ],
    ids=lambda value: value[:16],
)
def test_each_drop_has_its_reason(reason, text):
    assert judge(text) == Drop(reason)


def test_settings_apply_and_are_recorded():
    assert judge(ENGLISH, max_words=30) == Drop("too_long")
    assert isinstance(judge("Hello there.", min_words=2), Keep)
    assert judge(ENGLISH, languages=["zh"]) == Drop("language", {"language": "en"})
    assert isinstance(judge(ENGLISH, languages="zh,en"), Keep)
    parameters = pickle.loads(pickle.dumps(Quality(languages="zh, EN", min_words=3))).parameters
    assert (parameters["languages"], parameters["min_words"]) == (["en", "zh"], 3)
    assert Quality(**json.loads(json.dumps(parameters))).parameters == parameters


@pytest.mark.parametrize("options", [{"min_words": "many"}, {"max_digits": -1}, {"languages": "english"}])
def test_bad_settings_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Quality(**options)


def test_chat_rows_are_judged_leniently_on_their_strings():
    def row(content):
        return json.dumps({"messages": [{"role": "user", "content": content}]})

    assert judge(row(TEXTS["zh"]), CHAT) == Keep(findings=[("language", "zh")])
    assert isinstance(judge(row("2+2?"), CHAT), Keep)
    assert judge(row(f"{ENGLISH}\n```\n" + "x = f(x);\n" * 300), CHAT) == Keep(findings=[("language", "en")])
    assert judge(row(""), CHAT) == Drop("empty")


REFRAIN = "Row me home across the water\nRow me home before the night\nRow me home my own dear daughter\n"
VERSES = (
    "I left my coat in Leith\nAnd my hat in Aberdeen\n",
    "The wind has turned around\nAnd the oars are wet and cold\n",
)
POEM = (
    "The tide goes out\nAnd leaves a rope\nA broken oar\nA bar of soap\nThe gulls come down\nTo sort the lot\n"
    "And take the things\nThat we forgot\nThe tide comes in\nAt half past nine"
)
TABLE = "| Year | Oak | Ash |\n" + "".join(f"| {year} | {year * 7} | {year * 13} |\n" for year in range(1950, 2000))
KEPT = {
    "verse": ("en", POEM),
    "song": ("en", REFRAIN + VERSES[0] + REFRAIN + VERSES[1] + REFRAIN),
    "Chinese verse": (
        "zh",
        "\n".join(
            (
                "春水绕孤村 晚风过竹门 山远云生脚 江平月有痕 客来茶未冷 "
                "鸟去树犹温 一径通幽处 千家入梦魂 灯前书半卷 窗外雨黄昏"
            ).split()
        ),
    ),
    "thin verse": (
        "en",
        "so much,of the morning,is spent,waiting for,the kettle,to learn,what heat,is for,and I,stand here".replace(
            ",", "\n"
        ),
    ),
    "indented prose": ("en", "    " + ENGLISH.replace(", ", " (so they say);\n    ").replace(". ", ";\n    ")),
    "recipe": (
        "en",
        (
            "Plain scones\n250 g flour\n50 g butter\n30 g sugar\n1 egg\n½ cup milk\nSalt\n"
            "Rub in the butter\nAdd the egg\nCut into rounds\nBake until they are brown"
        ),
    ),
    "dialogue": (
        "en",
        "\n".join(
            f"{who}: {what}"
            for who, what in zip(
                "ABABABABAB",
                (
                    "Is it you,It is me,Come in then,Thank you,Some tea,Yes please,With milk,Not for me,Sit down,I will"
                ).split(","),
                strict=True,
            )
        ),
    ),
    "Amharic": (
        "am",
        ("የመንደሩ፡ቤተ፡መጻሕፍት፡በዚህ፡ዓመት፡እንደገና፡ተከፍቷል።ሠራተኞቹ፡ሁሉንም፡የቆዩ፡ካርታዎች፡በሁለተኛው፡ፎቅ፡ላይ፡አዘጋጅተዋል።አንባቢዎች፡በማንኛውም፡ቀን፡ቅጂ፡መጠየቅ፡ይችላሉ።"),
    ),
    "Greek": (
        "el",
        (
            "Το ποτάμι φούσκωσε τη νύχτα και το πρωί το πορθμείο δεν μπορούσε πια "
            "να φτάσει στην άλλη όχθη. Όσοι δουλεύουν στην πόλη πήγαν με τα πόδια."
        ),
    ),
    "algebra": ("zxx", "3x + 12 = 2(x - 4) + 30\n3x + 12 = 2x - 8 + 30\n3x - 2x = 22 - 12\nx = 10"),
    "TeX": (
        "en",
        "We find the area under the curve, and then the mean of it.\n"
        + "".join(f"$$\\int_{{0}}^{{{n}}} x^{{2}}\\,dx = \\frac{{{n}^{{3}}}}{{3}}$$\n" for n in range(9)),
    ),
    "prose and a table": ("en", f"{ENGLISH}\n{TABLE}"),
    "prose and code": (
        "de",
        TEXTS["de"] + "\n```\n" + "".join(f"the_value_{n} = read(the[{n}], of=these);\n" for n in range(20)) + "```",
    ),
    "about errors": ("en", f"When a server cannot find what you asked for it answers 404 Not Found. {ENGLISH}"),
    "about cookies": (
        "en",
        (
            "Our bakery opens at seven. We use cookies from the day before "
            "to make the base of our cheesecake, which keeps the waste low."
        ),
    ),
    "a thread that quotes": ("en", "\n".join([ENGLISH, ENGLISH, ENGLISH[:120] + "?"])),
    "prose with a notice": ("en", f"Please enable JavaScript. {ENGLISH}"),
}
CODE = [
    f'"""{ENGLISH}"""\n\nfrom .ferry import Ferry\n\n__all__ = ["Ferry"]\n',
    f"/*\n{ENGLISH}\n*/\n#include <stdio.h>\nint main(void) {{\n    return 0;\n}}\n",
    "package main\n\nfunc add(a int, b int) int {\n\treturn a + b\n}\n",
    "class Ferry\n  def cross(river)\n    puts river\n  end\nend\n",
    "SELECT name, count(*)\nFROM ferries\nWHERE bank = 'left'\nGROUP BY name;\n",
    "#!/bin/sh\necho the river rose during the night\n",
    ".ferry {\n  color: blue;\n}\n",
    "select name, count(*)\nfrom ferries\nwhere bank = 1\ngroup by name;\n",
    "jobs:\n  test:\n    steps:\n      - name: cross the river\n        run: make\n",
    "(defun twice (n)\n  (if (< n 1)\n      0\n      (* 2 n)))\n",
    "def twice(x):\n    return 2 * x\n",
]
LABELS = (
    "Home,About us,Our team,Products,Garden tools,Special offers,News,Careers,Contact "
    "us,Log in,My account,Privacy policy,Terms of use,Frequently asked questions"
).split(",")


@pytest.mark.parametrize("kind", KEPT)
def test_verse_formulas_and_ordinary_texts_are_kept(kind):
    code, text = KEPT[kind]
    assert judge(text) == Keep(findings=[("language", code)])


@pytest.mark.parametrize("text", CODE, ids=range(len(CODE)))
def test_code_is_kept_and_has_no_human_language(text):
    assert judge(text) == Keep(findings=[("language", "zxx")])
    assert judge(text, languages="en") == Drop("language", {"language": "zxx"})


def test_a_files_name_can_say_that_it_is_code():
    document = Document("id", b"# nothing yet", TEXT, metadata={"path": "ferry/__init__.py"})
    assert Quality()(document) == Keep(findings=[("language", "zxx")])
    row = Document("id", ENGLISH.encode(), TEXT, metadata={"path": "shards/1.json", "score": 1})
    assert Quality()(row) == Keep(findings=[("language", "en")])


def test_a_long_text_without_spaces_does_not_repeat_by_chance():
    words = ("น้ำ แม่น้ำ สูงขึ้น กลางคืน ตอนเช้า เรือ ข้ามฟาก อีกฝั่ง ไม่ได้ ทำงาน เมือง เดิน สะพาน เก่า คนที่ ต้อง").split()
    assert isinstance(judge("".join(random.Random(1).choices(words, k=2000))), Keep)


@pytest.mark.parametrize(
    "text",
    [
        *(between.join(LABELS) for between in ("\n", " | ", " · ", "\n- ")),
        " ".join(LABELS).title(),
        "\n".join([*LABELS, "© 2024 Orchard Ltd. All rights reserved."]),
        "首页 新闻 体育 财经 汽车 房产 关于我们 联系我们 网站地图 登录 注册 帮助中心",
    ],
    ids=range(7),
)
def test_a_page_of_menus_is_dropped(text):
    assert judge(text) == Drop("short_lines")


@pytest.mark.parametrize(
    "text",
    [
        (
            "404 Not Found\nThe page you requested could not be found on "
            "this server. Check the address, or go back to the home page."
        ),
        (
            "We use cookies to improve your experience on our site. By going "
            "on you accept them. You can change your settings at any time."
        ),
    ],
    ids=["error", "cookies"],
)
def test_a_sites_notice_is_dropped(text):
    assert judge(text) == Drop("boilerplate")


@pytest.mark.parametrize(
    ("code", "written", "read"),
    [
        ("de", "utf-8", "cp1252"),
        ("ru", "utf-8", "cp1251"),
        ("ru", "cp1251", "latin-1"),
        ("zh", "gbk", "cp1252"),
        ("zh", "utf-8", "gbk"),
        ("ja", "utf-8", "cp932"),
        ("en", "utf-8", "utf-16-le"),
    ],
)
def test_text_in_the_wrong_encoding_is_dropped(code, written, read):
    assert judge(TEXTS[code].encode(written).decode(read, "ignore")) == Drop("garbled")


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (
            "关关雎鸠\n在河之洲\n窈窕淑女\n君子好逑\n参差荇菜\n左右流之\n窈窕淑女\n寤寐求之\n求之不得\n寤寐思服",
            "zh",
        ),
        (
            "module Main where\nimport Data.List (sort)\nqs :: Ord a => [a] -> [a]\nqs [] = []\nq"
            "s (p:xs) = qs [x | x <- xs, x < p] ++ [p] ++ qs [x | x <- xs, x >= p]",
            "zxx",
        ),
        (
            "section .text\nglobal _start\n_start:\n  mov eax, 4\n  mov ebx, 1\n  mov ecx, msg\n  m"
            "ov edx, len\n  int 0x80\n  mov eax, 1\n  xor ebx, ebx\n  int 0x80",
            "zxx",
        ),
        (
            "FROM python:3.12\nWORKDIR /app\nCOPY requirements.txt .\nRUN pip install -r require"
            'ments.txt\nCOPY . .\nEXPOSE 8000\nUSER app\nCMD ["python", "app.py"]',
            "zxx",
        ),
        (
            "Morphy won this game in Paris. 1. e4 e5 2. Nf3 d6 3. d4 Bg4 4. dxe5 Bxf3 5. Qxf3"
            " dxe5 6. Bc4 Nf6 7. Qb3 Qe7 8. Nc3 c6 9. Bg5 b5 10. Nxb5 cxb5 11. Bxb5+ Nbd7 12."
            " O-O-O Rd8",
            "en",
        ),
        (
            "गाँव का पुस्तकालय इस वसंत में फिर से खुल गया है और पुराने नक्शे ठीक से रख दिए गए"
            " हैं ताकि पाठक उन्हें दूसरी मंज़िल पर आराम से देख सकें।",
            "hi",
        ),
        (
            "NÃO HÁ AULAS AMANHÃ. A IRMÃ E A MAÇÃ: «AMANHÃ» disse ela, e a reunião de São Joã"
            "o fica para a semana que vem, se todos os pais puderem vir à escola.",
            "pt",
        ),
    ],
)
def test_short_verse_code_and_sentences_get_their_language(text, code):
    assert judge(text) == Keep(findings=[("language", code)])


def test_a_short_notebook_is_code():
    notebook = Document("id", b'{"cells": [{"source": ["x"]}]}', TEXT, metadata={"path": "a.ipynb"})
    assert Quality()(notebook) == Keep(findings=[("language", "zxx")])
