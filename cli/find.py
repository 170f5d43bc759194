"""`prov find`, and the options by which it and the removal commands name data."""

import json
from collections.abc import Iterator
from typing import Any, TextIO

import click

import cas
from cas.core.wording import exposure_line, token_lines, unsearched_line

from . import common
from .common import count, emit, short
from .ls import made_by

_SELECTORS = {
    "url": ("URL", "A page, however its URL is spelled."),
    "prefix": ("URL", "Every URL that starts with this."),
    "domain": ("DOMAIN", "A domain and its subdomains."),
    "record": ("ID", "A record."),
    "hash": ("DIGEST", "A body, by its BLAKE3 digest."),
    "subject": ("SUBJECT", "A data subject, as the `subject` field gave it."),
    "source": ("NAME", "All from a source."),
    "grant": ("ID", "All under a grant."),
}
_LISTED, _VALUES_SHOWN = 20, 200
TEXT_FILE = click.File(encoding="utf-8-sig")
exact_option = click.option(
    "--exact", is_flag=True, help="Mean only what is named, though pages are near it or it is a public suffix."
)


def selector_options(command: common.Function) -> common.Function:
    """Pass the options that these give to `selected`."""
    help_text = "Read values of one KIND (url, domain and so on) from FILE, one a line."
    kinds = click.Choice(list(_SELECTORS))
    command = click.option("--list", "listed", type=(kinds, TEXT_FILE), metavar="KIND FILE", help=help_text)(command)
    for kind, (metavar, text) in reversed(_SELECTORS.items()):
        command = click.option(f"--{kind}", multiple=True, metavar=metavar, help=text)(command)
    return command


def read_text(file: TextIO) -> str:
    try:
        return file.read()
    except UnicodeError as error:
        raise cas.InputError(
            f'{file.name} is not UTF-8 text: save it again as UTF-8 (in Excel, as "CSV UTF-8")'
        ) from error


def selected(options: dict[str, Any]) -> tuple[str, list[str]] | None:
    """The one kind that was given, with its values."""
    listed = options.pop("listed")
    given = {kind: list(values) for kind, values in options.items() if values}
    if listed:
        from cas.query.requests import Listed

        text = Listed(read_text(listed[1]))
        text.name = listed[1].name
        given.setdefault(listed[0], []).append(text)
    if len(given) > 1:
        raise click.UsageError(f"give one kind of value at a time, and not {' with '.join(f'--{k}' for k in given)}")
    return next(iter(given.items()), None)


def value_lines(values: "list[cas.results.Matched]") -> Iterator[str]:
    """A long list shows its misses first, since those need a second look."""
    shown = sorted(values, key=lambda each: (not each.near, bool(each.documents)))
    for each in shown[:_VALUES_SHOWN] if len(values) > _VALUES_SHOWN else values:
        yield f"{each.value}: {count(each.documents) if each.documents else 'no document'}"
        yield from (f"    near: {name}" for name in each.near)
        if each.near_documents > len(each.near):
            yield f"    near: {count(each.near_documents)} in all"
    if rest := shown[_VALUES_SHOWN:]:
        missed = sum(not each.documents for each in rest)
        yield f"... and {count(len(rest), 'more value')}, {missed:,} of them with no document; --json lists all"


def unsearched_lines(without_subject: int | None) -> Iterator[str]:
    if without_subject is not None:
        yield unsearched_line(without_subject)
        yield "  To look further: prov find --metadata ADDRESS, and prov find --text NAME"


def use_lines(result: "cas.results.Found | cas.results.Removed") -> Iterator[str]:
    for label, names in (("Snapshots", result.snapshots), ("Runs", result.runs), ("Models", result.models)):
        if names:
            yield f"{label}: {', '.join(names)}"
    for each in result.exports:
        place = f" in {each['folder']}" if each["folder"] else ""
        more = f" and {len(each['shards']) - 5:,} more" if len(each["shards"]) > 5 else ""
        shards = f": {', '.join(each['shards'][:5])}{more}" if each["shards"] else ""
        since = f" (refreshed since, as export {each['replaced_by']})" if each["replaced_by"] else ""
        verb = "Exported" if each["format"] != "reader" else f"Open to a reader ({each['export']})"
        run = f" for the run {each['run']}" if each["run"] else ""
        yield f"{verb}: {count(each['documents'], 'document')} of {each['snapshot']}{run}{place}{shards}{since}"
    yield from token_lines(result.tokens, result.tokens_left_out)
    yield from map(exposure_line, result.exposure)


def _outputs(file: TextIO, field: str) -> list[str]:
    """One text for each line, so that an index gives a line's number."""
    lines = read_text(file).removesuffix("\n").split("\n")
    if not (file.name.endswith((".jsonl", ".ndjson")) or lines[0].startswith('{"')):
        return lines
    texts = []
    for number, line in enumerate(lines, 1):
        try:
            row = json.loads(line) if line.strip() else ""
        except (ValueError, RecursionError) as error:
            raise cas.InputError(f"{file.name}, line {number}, is not JSON ({error}): mend the line") from error
        text = row.get(field) if isinstance(row, dict) else row
        if not isinstance(text, str):
            raise cas.InputError(f"{file.name}, line {number}, has no text in {field!r}: name the column with --field")
        texts.append(text)
    return texts


def _found_lines(found: "cas.results.Found", outputs: int | None) -> Iterator[str]:
    known = {each.id: each for each in (*found.records, *found.related)}
    for hit in found.records:
        state = "removed" if hit.removed else f"withheld: {', '.join(hit.reasons)}" if hit.reasons else "eligible"
        state += f", but failed {', '.join(hit.failed)}" * bool(hit.eligible and hit.failed)
        yield f"{short(hit.id)}  {made_by(hit):8} {common.document_name(hit)}  ({state})"
        for match in hit.matches:
            which = f"line {match['text'] + 1}: " if outputs else ""
            passage = f': "{match["passage"]}"' if match["passage"] else ""
            yield f"    {which}overlap {match['overlap']:.0%}, longest run {count(match['longest'], 'word')}{passage}"
        if hit.derivatives:
            yield f"    derivatives: {' '.join(map(short, hit.derivatives))}"
        for copy in hit.copies[:5]:
            yield f"    copy: {short(copy)} {common.document_name(known[copy])}"
        if len(hit.copies) > 5:
            yield "    and more copies, which --json lists"
    if found.total > len(found.records):
        yield f"... and {found.total - len(found.records):,} more; raise --limit"
    yield f"Found: {count(found.total, 'record')}"
    if outputs:
        yield f"Outputs that repeat stored text: {len(found.repeating):,} of {outputs:,}"
    yield from use_lines(found)
    if found.rules:
        yield f"Removal rules that apply: {', '.join(found.rules)}"
    yield from value_lines(found.values)
    yield from unsearched_lines(found.without_subject)


@common.command()
@selector_options
@exact_option
@click.option("--text", multiple=True, help="A quotation; lightly edited copies are found too.")
@click.option("--metadata", multiple=True, metavar="TEXT", help="A name, address or id in a row's other columns.")
@click.option("--text-file", type=TEXT_FILE, metavar="FILE", help="A whole article.")
@click.option("--outputs", type=TEXT_FILE, metavar="FILE", help="A model's outputs: one a line, or JSONL.")
@click.option("--field", default="text", show_default=True, metavar="COLUMN", help="The JSONL column for --outputs.")
@click.option("--min-overlap", default=0.5, show_default=True, help="The share of the text that a copy must hold.")
@click.option(
    "--limit", type=click.IntRange(0), help=f"Hits to list.  [default: {_LISTED}; with --json, all, up to 100,000]"
)
@common.jobs_options
def find(
    text: tuple[str, ...],
    metadata: tuple[str, ...],
    text_file: TextIO | None,
    outputs: TextIO | None,
    field: str,
    min_overlap: float,
    limit: int | None,
    exact: bool,
    jobs: int | None,
    ray: str | None,
    **options: Any,
) -> None:
    """Find documents, their copies, and the runs that used them.

    \b
    prov find --domain example.org
    prov find --text "a sentence from the article"
    prov find --outputs samples.jsonl
    """
    chosen = selected(options)
    if sum(map(bool, (chosen, text, metadata, text_file, outputs))) != 1:
        raise click.UsageError("say what to find with one option, such as --url, --domain, --subject or --text")
    store, limit = cas.Store(), _LISTED if limit is None and not common.wants_json() else limit
    if chosen:
        found = cas.find(store, *chosen, limit=limit, exact=exact)
        emit(found, lambda _: _found_lines(found, None))
        return
    if metadata:
        with common.workers(jobs, ray) as pool:
            emit(cas.find(store, "metadata", metadata, limit=limit, jobs=pool), lambda each: _found_lines(each, None))
        return
    texts = _outputs(outputs, field) if outputs else [read_text(text_file)] if text_file else list(text)
    with common.workers(jobs, ray) as pool, common.progress_bar("Searching packs") as progress:
        found = cas.find_text(
            store, texts, outputs=bool(outputs), min_overlap=min_overlap, limit=limit, jobs=pool, progress=progress
        )
    emit(found, lambda _: _found_lines(found, len(texts) if outputs else None))
