"""The parsers as functions of bytes, each with seeds. Run one under atheris: `python fuzz_targets.py NAME [FLAGS]`.

A target may raise a ProvError, and nothing else. Where a signature or digest would stop every mutation at the door,
the target signs or hashes the bytes itself, as a stranger could.
"""

import os
import sys
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path

if __name__ == "__main__":
    import atheris

    sys.path[0] = str(Path(__file__).parents[1])

with atheris.instrument_imports(include=["cas"]) if __name__ == "__main__" else nullcontext():
    import cas
    from cas.audit.verify_segments import Task, check_segment
    from cas.core import signing
    from cas.core.commits import parse_commit
    from cas.core.encoding import decode, encode, record_id
    from cas.core.proofs import check_checkpoint, check_proof
    from cas.rights.detect.signals import inspect
    from cas.rights.detect.sites import Capture, Sites
    from cas.store import fold, user_config
    from cas.store.segment import SegmentFile, SegmentWriter
    from cas.store.state import State
    from cas.takedown.checking import verify_receipt

from faults.rig import SITE, small_store
from pyroaring import BitMap

NAMES = ["packs", "commits", "objects", "proofs", "receipts", "robots", "signals"]
ROBOTS = [
    b"User-agent: bot\nUser-agent: *\nDisallow: /a*b$\nAllow: /%7Ea\nCrawl-delay: 2.5\nContent-Signal: ai-train=no\n"
    b"Content-Usage: /a train-ai=n;x=1, b=(1 2), c=:YQ==:, d=@1\nLicense: https://news.example/rsl.xml\n",
    b'[{"location": "/a*", "tdm-reservation": 1}]',
    b'<?xml version="1.0" encoding="utf-8"?><rsl><content url="/"><license><permits type="usage">ai-train</permits>'
    b'<payment type="crawl"/></license></content></rsl>',
]
SIGNALS = [
    b'Link: <https://creativecommons.org/licenses/by/4.0/>; rel="license"\nX-Robots-Tag: bot: noai\n\n'
    b'<html><head><title>Just a moment...</title><!-- x --><meta name="tdm-reservation" content="&#49;">'
    b'<link rel=license type="application/rsl+xml" href="/rsl.xml"></head>'
    b'<a rel="license" href="https://creativecommons.org/licenses/by-nc/4.0/">Licence</a>',
    b"Content-Usage: train-ai=n, d=@1\nContent-Signal: ai-train=no\nTDM-Reservation: 1\n\n"
    b'<script type="application/ld+json">{"@type": "Article", "@graph": [{"license": {"url": "MIT"}}]}</script>'
    b'<script type="application/rsl+xml">' + ROBOTS[2] + b"</script>",
]


class Targets:
    def __init__(self, scene):
        store = cas.Store(scene.store)
        self.scratch, self.view = scene.folder, store.view()
        self.root = self.view.authority.roots[-1]
        self.key, self.history = user_config.load_key(self.root), list(map(store.folder.commit, self.view.commits))
        self.files = [self.view.segment(number) for number in range(len(self.view.roots))]
        for name, url in (("present", f"{SITE}/2"), ("absent", f"{SITE}/none")):
            cas.prove(store, "v1", name, url=url)
        cas.checkpoint(store, "checkpoint")
        receipt = next((user_config.home() / "receipts").glob("*.cose")).read_bytes()
        named = [each.content[key] for each in self.history for key in ("changes", "erasure") if key in each.content]
        self.seeds = {
            "packs": [file.path.read_bytes() for file in self.files]
            + [entry.data for _, entry in self.view.records(self.view.everything())],
            "commits": [form for each in self.history for form in (each.data, encode(each.content))],
            "objects": [store.folder.read("objects", identity) for identity in named],
            "proofs": [Path(name).read_bytes() for name in ("present", "absent", "checkpoint")],
            "receipts": [receipt, encode(signing.open_signed("receipt", receipt, "").content)],
            "robots": ROBOTS,
            "signals": SIGNALS,
        }

    def run(self, name, data):
        with suppress(cas.ProvError):
            getattr(self, name)(data)

    def _signed(self, kind, data):
        """A map is taken as a payload and signed; anything else stands for the envelope."""
        if data[:1] < b"\xa0" or data[:1] > b"\xb9":
            return data
        protected = signing._protected(kind, bytes.fromhex(self.root))
        return signing._envelope(protected, data, self.key.sign(signing._to_be_signed(protected, data)))

    def _before(self, parent):
        state = State()
        position = self.view.commits.index(parent) + 1 if parent in self.view.commits else 0
        for commit in self.history[:position]:
            self.view.folder.fold(state, commit)
        return state

    def packs(self, data):
        """A whole file under a real root, or one record under the root that it gives."""
        path = self.scratch / "pack"
        if b"\xa0" <= data[:1] <= b"\xb9":
            with SegmentWriter(self.scratch) as writer:
                writer.add_record(data, writer.add_blob(b"body"))
                writer.finish()
            os.replace(writer.path, path)
            files = [SegmentFile(path, record_id(data), 1)]
        else:
            path.write_bytes(data)
            files = [SegmentFile(path, file.root, file.length) for file in self.files]
        for file in files:
            check_segment(bytes(32), Task(0, file, BitMap()), bodies=True, in_place=True)
            with suppress(cas.ProvError), file.open() as segment:
                list(segment.blocks()), list(segment.places()), list(segment.entries(range(file.length)))

    def commits(self, data):
        commit = parse_commit(self._signed("commit", data))
        fold.apply(self._before(commit.parent), commit, None, None)

    def objects(self, data):
        """Changes and erasures, with their bitmaps."""
        if isinstance(value := decode(data, "an object"), dict):
            state = State()
            state.restore(decode(encode(self.view.summary()), ""), {})
            bare = {"authority": self.view.authority.commit, "parent": self.view.head, "time": 0}
            commit = self.history[-1]._replace(signed=self.history[-1].signed._replace(content=bare))
            fold.apply(state, commit, *((value, None) if "changes" in value else (None, value)))
            encode(state.summary())

    def proofs(self, data):
        with suppress(cas.ProvError):
            check_checkpoint(data)
        check_proof(data)

    def receipts(self, data):
        verify_receipt(self._signed("receipt", data), self.root)

    def robots(self, data):
        paths = ("/robots.txt", "/.well-known/tdmrep.json", "/ai.txt", "/rsl.xml")
        sites = Sites([Capture(SITE + path, 1, 200, [], data, 0) for path in paths], "bot", ["gptbot"])
        linked = inspect(SITE, 200, [("Link", '</rsl.xml>; rel=license; type="application/rsl+xml"')], b"", "", "bot")
        assert sites.judge(f"{SITE}/a~b?c", 2, "text/html", linked).robots in ("allowed", "denied", "unknown")
        assert sites.crawl_delay(SITE) >= 0

    def signals(self, data):
        head, _, body = data.partition(b"\n\n")
        headers = [line.partition(": ")[::2] for line in head.decode("latin-1").split("\n")]
        for status in (200, 403):
            encode([list(each) for each in inspect(f"{SITE}/a", status, headers, body, "text/html", "bot")])


def fuzz(name, flags):
    with tempfile.TemporaryDirectory() as folder:
        scene, corpus = Path(folder) / "scene", Path(folder) / "corpus"
        scene.mkdir()
        corpus.mkdir()
        os.environ["PROV_HOME"] = str(scene / "home")
        limits = ["-timeout=5", "-rss_limit_mb=500", "-max_len=65536", f"-artifact_prefix={Path.cwd()}/"]
        targets = Targets(small_store(scene))
        for number, seed in enumerate(targets.seeds[name]):
            (corpus / str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], str(corpus), *limits, *flags], lambda data: targets.run(name, data))
        atheris.Fuzz()


if __name__ == "__main__":
    fuzz(sys.argv[1], sys.argv[2:])
