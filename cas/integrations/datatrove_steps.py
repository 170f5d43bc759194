"""datatrove steps: a WARC reader that keeps headers, a reader of a store's dataset, and a filter for removals."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import orjson
from pyroaring import BitMap

from cas.core.encoding import blob_id
from cas.core.errors import missing_extra
from cas.core.index_keys import id_key, split_keys
from cas.core.media import HTML, TEXTUAL, looks_like_html
from cas.core.times import iso
from cas.ingest.readers.item import Item
from cas.ingest.readers.reading import Batch, ReadOptions, read_batches, resolve
from cas.rights.gate import decide
from cas.rights.reach import Traces
from cas.rights.rules import standing_rules
from cas.rights.selectors import UrlRules
from cas.rights.settings import DEFAULT_PURPOSE
from cas.rights.stand_ins import active_members
from cas.steps.engine import base
from cas.steps.engine.passes import open_to_steps
from cas.steps.engine.tasks import as_document, charset_of
from cas.steps.extract.step import decode
from cas.store.store import PathLike, Store
from cas.store.view import Part, View, read_parts

try:
    from datatrove.data import Document
    from datatrove.pipeline.base import PipelineStep
    from datatrove.pipeline.filters.base_filter import BaseFilter
    from datatrove.pipeline.readers.base import BaseDiskReader
except ImportError as error:
    raise missing_extra("datatrove") from error

MARK = "prov"  # the metadata field that carries a document's number in this stage, then its token
_MARKED = re.compile(r"\d+ (id [0-9a-f]{64}|warc \S* .*|text [0-9a-f]{64} .*)", re.S)
_RUN = 64  # records that go to one rank together


def token_of(document: Any) -> str | None:
    found = _MARKED.fullmatch(str(document.metadata.get(MARK, "")))
    return found[1] if found else None


def _text(document: base.Document) -> str:
    try:
        return decode(document) if document.media_type in HTML else document.body.decode()
    except UnicodeDecodeError:
        return decode(document)


class WarcReader(BaseDiskReader):
    """The pages and WET texts of web archives, with `url`, `date`, `status` and `headers` (as JSON) in the metadata."""

    name = "🕷 Warc with headers"

    def read_file(self, filepath: str) -> Iterator[Any]:
        def pages(batch: Batch) -> list[Item]:
            return [item for item in batch.items if item.kind == "fetch" and item.body and _is_page(item)]

        for _, items in read_batches(resolve([self.data_folder.resolve_paths(filepath)]), ReadOptions(), pages):
            for item in items:
                headers, warc = item.headers or [], item.warc or {}
                row = {
                    "text": _text(base.Document("", item.body or b"", item.media_type, charset=charset_of(headers))),
                    "id": warc.get("id", ""),
                    "url": item.url,
                    "date": iso(item.time) if item.time is not None else "",
                    "status": item.status or 200,
                    "headers": orjson.dumps(headers).decode(),  # one type in every row, which Parquet needs
                }
                if document := self.get_document_from_dict(row, filepath, warc.get("offset", 0)):
                    yield document


def _is_page(item: Item) -> bool:
    converted = (item.warc or {}).get("type") == "conversion" and item.media_type in TEXTUAL
    return converted or item.media_type in HTML or bool(looks_like_html(item.body or b""))


class _Parts:
    """Keeps a long list out of executor.json."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self.parts = list(parts)


class StoreReader(PipelineStep):
    """The texts and pages of a dataset that pass the gate when the reader is made. Workers need only its segments."""

    type, name = "📖 - READER", "prov dataset"

    def __init__(self, store: Store | PathLike | None = None, dataset: str = "main", purpose: str = DEFAULT_PURPOSE):
        super().__init__()
        view = (store if isinstance(store, Store) else Store(store)).view()
        view.folder.require_bodies()
        view = view.within(dataset)
        members = open_to_steps(view, decide(view, active_members(view, dataset, purpose), purpose=purpose))
        members &= view.found("format", "text", "markup")
        self._chosen = _Parts(part for parts in view.parts(members) for part in parts)

    def run(self, data: Any = None, rank: int = 0, world_size: int = 1) -> Iterator[Any]:
        yield from data or ()
        # A record's rank follows from its address alone, so a retry finds it there although the dataset has changed.
        mine = (
            Part(number, file, BitMap(at for at in positions if (number + at // _RUN) % world_size == rank))
            for number, file, positions in self._chosen.parts
        )
        for _, entry, segment in read_parts(part for part in mine if part.positions):
            held = as_document(segment, entry)
            metadata = held.metadata | {"url": held.url or "", MARK: f"0 id {held.id}"}
            document = Document(_text(held), held.id, metadata=metadata)
            self.update_doc_stats(document)
            yield document


class RemovalFilter(BaseFilter):
    """Drops what the store's removal rules cover, as they stand when the rank meets its first document."""

    name = "prov removals"

    def __init__(self, store: Store | PathLike | None = None, exclusion_writer: Any = None) -> None:
        super().__init__(exclusion_writer)
        self.store = str((store if isinstance(store, Store) else Store(store)).path)

    @cached_property
    def _rules(self) -> tuple[View, UrlRules, set[bytes]]:
        """Opened in the worker: the store's secret must not be pickled, or written to executor.json."""
        view = Store(self.store).view()
        rules = [rule for _, rule in standing_rules(view)]
        bodies = b"".join(Traces.of(rule).texts + (rule["keys"] if rule["kind"] == "hash" else b"") for rule in rules)
        return view, UrlRules(view, rules), set(split_keys(bodies))

    def filter(self, doc: Any) -> bool | tuple[bool, str]:
        view, urls, bodies = self._rules
        url, token = doc.metadata.get("url"), token_of(doc) or ""
        body = view.index_keys.body(blob_id(doc.text.encode(errors="replace")))
        if body in bodies or (url and urls.covers(str(url))):
            return False, "removed"
        # Rules on sources and records, and takedowns of a survivor's copies, show only in what they withhold.
        record = bytes.fromhex(token[3:]) if token.startswith("id ") else None
        if removed := view.members("store", "removed"):
            holders = view.lookup([id_key(record) if record else body])
            if (holders and holders <= removed) or record in self._erased:
                return False, "removed"
        return True

    @cached_property
    def _erased(self) -> set[bytes]:
        view = self._rules[0]
        return set(view.ids(view.erased))
