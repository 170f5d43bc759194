"""A small example crawl, and the commands that take it from the archive to a verified snapshot."""

import io
from pathlib import Path

from cas.core.errors import RefusedError
from cas.store.store import PathLike

ARTICLE = "https://orchard.example/pruning"
COMMANDS = (
    ("Create a store. Its signing key is kept outside it.", "init"),
    (
        "Record the crawl. What robots.txt denies, or a site reserves, is kept but withheld.",
        "add crawl.warc.gz --source example-crawl --vantage datacenter:DE",
    ),
    ("Extract the main text, mask personal data and merge copies.", "run extract pii dedup"),
    ("Freeze what may be used.", "snapshot v1"),
    ("Say which training run uses it.", "pin v1 --run run-1 --model example-1b"),
    ("Hand it to that run.", "export v1 -o shards --run run-1"),
    (
        "A second run follows a signed order, and saves its weights on the way.",
        "plan v1 --run run-2 --batch-size 1 --seed 3",
    ),
    ("", f"pin v1 --run run-2 --model example-3b --step 1 --weights sha256:{'a1' * 32}"),
    ("", f"pin v1 --run run-2 --step 3 --weights sha256:{'b2' * 32}"),
    ("Record a contract, and the articles that came under it.", "grant add press-contract.toml"),
    ("", "add press.jsonl --source example-press --kind licensed --grant press-contract --dataset licensed"),
    ("One of them tells of a person's health, so it is withheld.", "run pii --dataset licensed"),
    (
        "A publisher writes in. Take the page out, now and from future crawls.",
        f"remove --url {ARTICLE} --reason 'The publisher asked'",
    ),
    ("Trace the page from its fetch to its removal.", f"log {ARTICLE}"),
    ("The old snapshot keeps its id, but no longer delivers the page.", "export v1 -o shards-after"),
    ("Freeze again, and compare.", "snapshot v2"),
    ("", "diff v1 v2"),
    ("", "status"),
    ("Check every signature, record and byte.", "verify"),
)

_PRUNING = (
    "Apple trees are pruned in late winter, while they are dormant and the crown is easy to see. Begin with"
    " the dead and crossing branches, then open the centre so that light reaches the fruit. Cut just outside the collar"
    " of a branch, and take no more than a quarter of the crown in one year. Send questions to pruning@orchard.example."
)
_TIDES = (
    "A tide table gives the times and heights of high and low water in one harbour. The heights are measured from chart"
    " datum, so the depth under a boat is the charted depth plus the height of the tide. Wind and air pressure can move"
    " the real level by half a metre, which is why careful skippers leave a margin and check the gauge on the quay."
)
_KNOTS = (
    "The bowline makes a loop that neither slips nor jams, and it can be untied after a heavy load. The clove hitch is"
    " quicker but works loose when the pull changes direction, so it suits fenders better than moorings. Practise both"
    " with your eyes closed, because the moment when you need them is usually wet, dark and in a hurry."
)
_OTHER = (
    "This page stands for one whose owner has said no. The store keeps the record and the reason, and withholds it."
)
_CONTRACT = {
    "press-contract.txt": "Example Press lets Example Lab train AI models on its archive of articles.\n",
    "press-contract.toml": """id = "press-contract"
rights_holder = "Example Press"
content = "The archive of articles"
purposes = ["pretraining"]
starts = 2026-01-01

[[link]]
from = "Example Press"
to = "Example Lab"
document = "press-contract.txt"
covers_training = true
""",
    "press.jsonl": '{"url": "https://press.example/ferry", "text": "The ferry will sail twice a day from April."}\n'
    '{"url": "https://press.example/market", "text": "I have diabetes, so I sell my fish early."}\n',
}


def _html(title: str, text: str, head: str = "") -> str:
    return (
        f'<!doctype html><html lang="en"><head><title>{title}</title>{head}</head><body>'
        f'<nav><a href="/">Home</a></nav><main><h1>{title}</h1><p>{text}</p></main></body></html>'
    )


def _captures() -> list[tuple[str, str, str]]:
    reserved = '<meta name="tdm-reservation" content="1">'
    licensed = '<link rel="license" href="https://creativecommons.org/licenses/by/4.0/">'
    return [
        ("https://orchard.example/robots.txt", "200 OK", "User-agent: *\nDisallow: /members/\n"),
        (ARTICLE, "200 OK", _html("Pruning apple trees", _PRUNING)),
        ("https://orchard.example/members/prices", "200 OK", _html("For members", _OTHER)),
        ("https://orchard.example/gone", "404 Not Found", _html("Not found", "There is no such page.")),
        ("https://harbour.example/robots.txt", "200 OK", "User-agent: *\nAllow: /\n"),
        ("https://harbour.example/tides", "200 OK", _html("Reading a tide table", _TIDES, licensed)),
        ("https://harbour.example/tides?print=1", "200 OK", _html("Reading a tide table", _TIDES, licensed)),
        ("https://harbour.example/knots", "200 OK", _html("Two knots to know", _KNOTS)),
        ("https://harbour.example/column", "200 OK", _html("The weekly column", _OTHER, reserved)),
    ]


def demo(folder: PathLike) -> Path:
    """Make a new folder that holds the example crawl and a contract, and return the archive's path."""
    from warcio.statusandheaders import StatusAndHeaders
    from warcio.warcwriter import WARCWriter

    path = Path(folder) / "crawl.warc.gz"
    if path.parent.exists() and (path.parent.is_file() or any(path.parent.iterdir())):
        raise RefusedError(f"{path.parent} already exists: name a new folder, as in `prov demo another-folder`")
    path.parent.mkdir(parents=True, exist_ok=True)
    for name, text in _CONTRACT.items():
        path.with_name(name).write_text(text)
    with path.open("wb") as file:
        writer = WARCWriter(file, gzip=True)
        writer.write_record(writer.create_warcinfo_record(path.name, {"software": "ExampleBot/1.0"}))
        for minute, (url, status, text) in enumerate(_captures()):
            media_type = "text/plain" if url.endswith(".txt") else "text/html; charset=utf-8"
            record = writer.create_warc_record(
                url,
                "response",
                payload=io.BytesIO(text.encode()),
                length=len(text.encode()),
                http_headers=StatusAndHeaders(status, [("Content-Type", media_type)], protocol="HTTP/1.1"),
                warc_headers_dict={"WARC-Date": f"2026-05-04T09:{minute:02}:00Z"},
            )
            writer.write_record(record)
    return path
