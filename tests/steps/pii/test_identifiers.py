import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cas.steps.pii.step import find, mask


@pytest.mark.parametrize(
    ("template", "value", "kind"),
    [
        ("Write to {}.", "ana.o'neil+x@mail.example.org", "email"),
        ("Write to {}.", "ana [at] example [dot] org", "email"),
        ("邮箱是{}谢谢", "wang＠example.cn", "email"),
        ("请打{}找我", "13800138000", "phone"),
        ("请打{}找我", "１３８－００１３－８０００", "phone"),
        ("座机{}。", "010-62345678", "phone"),
        ("Try {} today", "(415) 555-0132", "phone"),
        ("Try {} today", "+44 20 7946 0958", "phone"),
        ("Try {} today", "020 7946 0958", "phone"),
        ("On 2024-01-05 {} rang", "415-555-0132", "phone"),
        ("Try {} 24 hours a day", "+44 20 7946 0958", "phone"),
        ("Try {} 365 days a year", "020 7946 0958", "phone"),
        ("1号/2号/{}", "13800138000", "phone"),
        ("加vx{}", "13800138000", "phone"),
        ("Tel.: {}", "467 3395", "phone"),
        ("Paid with {} 12/27", "4111 1111 1111 1111", "card"),
        ("7,{},123,12/27", "5555555555554444", "card"),
        ("Paid with {}", "3782 822463 10005", "card"),
        ("我的卡号{}丢了", "６２１２３４５６７８９０１２３２", "card"),
        ("Send to {} BIC X", "DE89 3704 0044 0532 0130 00", "iban"),
        ("Send to {}.", "gb82west12345698765432", "iban"),
        ("It is {}.", "219-09-9999", "ssn"),
        ("SSN {}", "219099999", "ssn"),
        ("证件{}已登记", "11010519491231002X", "national_id"),
        ("DNI {}", "12345678Z", "national_id"),
        ("CPF {}", "529.982.247-25", "national_id"),
        ("NI {}", "AB 12 34 56 C", "national_id"),
        ("Passport number: {}", "E12345678", "national_id"),
        ("Account number: {}", "31926819", "account"),
        ("来自{}的请求", "203.0.113.57", "ip"),
        ("From {}:8080", "192.168.1.20", "ip"),
        ("From {}.", "2001:db8::8a2e:370:7334", "ip"),
        ("MAC {}", "00:1A:2B:3C:4D:5E", "device"),
        ("IMEI: {}", "490154203237518", "device"),
        ("Cookie: {}\nAccept: */*", "sid=31d4d96e407aad42; lang=en", "cookie"),
        ("username: {}", "night_owl7", "username"),
        ("微信号：{}", "night_owl7", "username"),
        ("फ़ोन: {}", "+९१ ९८७६५ ४३२१०", "phone"),
        ("هاتف: {}", "+٢٠ ١٠٠ ١٢٣ ٤٥٦٧", "phone"),
        ("ফোন: {}", "+৮৮০ ১৮১২-৩৪৫৬৭৮", "phone"),
        ("ติดต่อ {}", "๐๘๑ ๒๓๔ ๕๖๗๘", "phone"),
        ("شماره {}", "۰۹۱۲۳۴۵۶۷۸۱", "phone"),
        ("Card {}", "٤٨١٢٣٠٧٦٥٥١٠٩٤٢٨", "card"),
        ("Телефон: {}", "8 (912) 345-67-89", "phone"),
        ("Пишите или {}", "8 916 123-45-67", "phone"),
        ("Llámame al {}", "612 345 678", "phone"),
        ("Soy yo, {}.", "612 34 56 78", "phone"),
        ("Ana, {}", "(11) 91234-5678", "phone"),
        ("Ravi {}", "98765 43210", "phone"),
        ("Bruxelles, {}", "02 512 34 56", "phone"),
        ("هاتف: {}", "0501234567", "phone"),
        ("電話：{}", "090ー1234ー5678", "phone"),
        ("Пишите {} сегодня", "иван@пример.example", "email"),
        ("Пишите {} сегодня", "иван@пример.рф", "email"),
        ("邮箱是{}。", "张三@例子.中国", "email"),
        ("Write to {}", "ann@gmail.con", "email"),
        ("Ecco: {}", "RSSMRA85T10A562S", "national_id"),
        ("Mon numéro de sécurité sociale est {}.", "2 84 05 75 112 345 67", "national_id"),
        ("Voici {}.", "2 95 10 99 126 111 93", "national_id"),
        ("Steuer-ID: {}", "36 574 261 809", "national_id"),
        ("マイナンバーは{}です", "1234 5678 9018", "national_id"),
        ("Паспорт {}", "4509 123456", "national_id"),
        ("微信号{}", "wxid_abc123", "username"),
        ("加我微信 {} 聊", "lily_0315", "username"),
        ("工号{}", "A10293", "member_id"),
        ("employee id: {}", "E-44821", "member_id"),
        ("Follow me on Twitter {}.", "@night_owl7", "username"),
    ],
)
def test_identifier_is_masked_and_nothing_else(template, value, kind):
    assert mask(template.format(value)) == template.format(f"[{kind.upper()}]")


@pytest.mark.parametrize(
    "text",
    [
        "Call on 2024-01-15 or 15.01.2024, 09.00-17.00, or 01-02-2024 10:30.",
        "联系时间２０２４年１月１５日，价格１２９９９．００元，共13800138000元",
        "It cost $1,299,000.00, or 12 500 000 €, in 2019-2024.",
        "Version 10.2.33.104, Chrome/120.0.99.71, section 1.2.3.4, v2.10.40.3",
        "ISBN 978-0-306-40615-7, ISBN 0-306-40615-2, 9780306406157, 0-8044-2957-X",
        "Wrong checksums: 4111 1111 1111 1112, DE89 3704 0044 0532 0130 01, 110105194912310021",
        "Not issued: 000-12-3456, 666-12-3456, 999.1.1.1, +999 1234 5678",
        "https://example.org/status/4111111111111111 at 1700000000, pi 3.14159265358979",
        "<urn:uuid:12345678-1234-1234-1234-123456789012> CC-MAIN-20130516092621-00000-ip-10-60-113-184",
        "logo@2x.png, git@example.org:a/b.git, 127.0.0.1, 12:30:45, std::abs\n@property\nusername: str",
    ],
)
def test_lookalikes_are_left_alone(text):
    assert mask(text) == text


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text(), st.text())
def test_offsets_count_characters_whatever_surrounds_them(before, after):
    start = len(before) + 2
    assert ("email", start, start + 13) in find(f"{before}\n，a@example.org，\n{after}")


@pytest.mark.parametrize("unit", ["1", "1 ", "1.", "a", "a@", "a.", "(", "１", "abcd:", "cookie: a=", "我", "Aa "])
def test_long_repetitions_do_not_hide_what_follows(unit):
    assert mask(unit * 50_000 + "\n\na@example.org").endswith("[EMAIL]")


def test_recall_and_precision_on_labelled_texts(data):
    kinds = {
        "EMAIL_ADDRESS": "email",
        "PHONE_NUMBER": "phone",
        "CREDIT_CARD": "card",
        "IBAN_CODE": "iban",
        "US_SSN": "ssn",
        "IP_ADDRESS": "ip",
    }
    truth, found = set(), set()
    for number, line in enumerate((data / "pii" / "en_presidio_synth.jsonl").read_text().splitlines()):
        row = json.loads(line)
        truth |= {(number, kinds[s["type"]], s["start"], s["end"]) for s in row["spans"] if s["type"] in kinds}
        found |= {(number, *span) for span in find(row["text"]) if span.kind in kinds.values()}
    assert len(truth & found) / len(truth) >= 0.92
    assert len(truth & found) / len(found) >= 0.95
