"""Commands that freeze data and hand it to a training run."""

from collections.abc import Iterator
from typing import Any

import click

import cas

from . import common
from .common import count, emit, short

_LEFT_OUT = {
    "split": "each is a near copy of documents in two splits",
    "earlier": "a refresh adds nothing; export to a new folder to have them",
}


def _frozen_lines(frozen: "cas.results.Frozen") -> Iterator[str]:
    tokens = count(frozen.tokens["count"], "token") + (" (estimated)" if frozen.tokens["estimated"] else "")
    if repeated := frozen.tokens.get("repeated"):
        tokens += f", and {repeated:,} repeated"
    what = f"{count(frozen.documents, 'document')}, {common.size(frozen.bytes)}, {tokens}"
    yield f"[{short(frozen.commit)}] Snapshot {frozen.name}: {what}" if frozen.id else f"Would freeze {what}"
    for part in frozen.parts:
        again = f", and {part.repeated:,} repeated" if part.repeated else ""
        yield f"  {part.name}: {part.amount:,} of {part.available:,} {frozen.unit}{again}"
    yield from common.withheld_lines(frozen.withheld, frozen.remedies)
    if frozen.id:
        yield f"Next: run `prov export {frozen.name} -o DIR`"


@common.command()
@click.argument("name")
@click.option("--policy", default="default", metavar="default|open|raw|FILE", help="What to admit.")
@click.option("--where", metavar="EXPR", help="Only the documents for which this SQL expression is true.")
@click.option("--mix", metavar="FILE", help="Select and weight the documents, as this TOML file says.")
@click.option("--tokenizer", metavar="FILE", help="Count tokens with this tokenizer.json.  [default: estimate]")
@click.option("--dry-run", is_flag=True, help="Count, and commit nothing.")
@common.purpose_option
@common.dataset_option
@common.message_option
@common.jobs_options
def snapshot(name: str, jobs: int | None, ray: str | None, **options: Any) -> None:
    """Freeze the documents that a policy admits.

    \b
    prov snapshot v1
    prov snapshot good --where "meta.score >= 3"
    prov snapshot v2 --mix mix.toml --tokenizer tokenizer.json --dry-run
    """
    store = cas.Store()
    with common.workers(jobs, ray) as pool:
        emit(cas.snapshot(store, name, jobs=pool, **options), _frozen_lines)


class _Formats(click.Choice[str]):
    """The export formats, listed on first use so that `prov --help` does not load their libraries."""

    def __init__(self) -> None:
        self.case_sensitive = True

    @property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        from cas.delivery.formats import FORMATS

        return tuple(FORMATS)


def _exported_lines(done: "cas.results.Exported") -> Iterator[str]:
    what = f"{count(done.documents, 'document')} of {done.snapshot}"
    shards = count(len(done.files) // (2 if done.tokens else 1), "shard")
    if done.rewritten is None:
        yield f"[{short(done.commit)}] Exported {what} in {shards} to {done.folder}"
    else:
        yield f"[{short(done.commit)}] {done.folder} is up to date, with {what} in {shards}"
        yield f"  Rewrote {count(len(done.rewritten), 'file')}, and deleted {len(done.deleted or ()):,}"
    if list(done.splits.values()) != [done.documents]:
        yield "  " + ", ".join(f"{name}: {count(rows, 'row')}" for name, rows in done.splits.items())
    if done.tokens:
        repeated = f", and {done.tokens['repeated']:,} repeated" if done.tokens["repeated"] else ""
        yield f"  {count(done.tokens['unique'], 'token')}{repeated}"
    yield from common.withheld_lines(done.withheld, _LEFT_OUT)
    if done.private:
        yield "Only you can read the files, since they may hold personal data."


def _shares(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, float] | None:
    try:
        return {name: float(share) for name, share in common.pairs("--split", given).items()} or None
    except ValueError:
        raise click.BadParameter("write a name and a fraction, such as validation=0.01") from None


split_option = click.option(
    "--split", multiple=True, callback=_shares, metavar="NAME=SHARE", help="Hold out a share of the documents."
)


@common.command()
@click.argument("snapshot")
@click.option("-o", "--output", "folder", required=True, metavar="DIR", help="A new or empty folder, or s3:// prefix.")
@click.option("--format", type=_Formats(), help="[default: jsonl]")
@click.option("--tokenizer", metavar="FILE", help="The tokenizer.json, for megatron and nanotron.")
@click.option("--eos", metavar="TOKEN", help="The token that ends each document.")
@click.option("--shuffle", type=int, metavar="SEED", help="Shuffle the documents of all sources together.")
@split_option
@click.option("--refresh", is_flag=True, help="Take what is now withheld out of the export in DIR.")
@click.option("--purpose", help="Refuse unless the snapshot was made for this.")
@click.option("--run", metavar="ID", help="The training run that will read it.")
@click.option("--redistributable", is_flag=True, help="Only documents whose licence allows redistribution.")
@click.option("--shard-size", type=click.IntRange(1), metavar="DOCUMENTS", help="[default: up to 100,000, or 64 MiB]")
@click.option("--approved-by", metavar="NAME", help="Record who approved this export.")
@common.message_option
@common.jobs_options
def export(jobs: int | None, ray: str | None, **options: Any) -> None:
    """Write a snapshot as shards, less what the gate withholds today.

    \b
    prov export v1 -o shards --format parquet --run run-7
    prov export v1 -o tokens --format megatron --tokenizer tokenizer.json --eos "</s>" --shuffle 1
    prov export v1 -o tokens --refresh
    """
    store = cas.Store()
    with common.workers(jobs, ray) as pool, common.progress_bar("Shards") as progress:
        emit(cas.export(store, jobs=pool, progress=progress, **options), _exported_lines)


def _difference_lines(found: "cas.results.Difference") -> Iterator[str]:
    yield f"{found.old} to {found.new}: {found.added:,} added, {found.removed:,} removed, {found.unchanged:,} unchanged"
    for sign, other, groups in (("+", found.old, found.added_by), ("-", found.new, found.removed_by)):
        known = {"recleaned": f"another version is in {other}", "not_in_dataset": f"not in the dataset of {other}"}
        for each in groups:
            why = known.get(each["reason"], f"withheld from {other}: {each['reason']}")
            yield f"  {sign} {each['documents']:>9,}  {each['source']}: {why}"
    yield f"Apart from new versions: {found.gained:,} gained, {found.lost:,} lost"
    yield from (f"Changed: {change}" for change in found.changes)
    for cause in found.causes:
        behind = cause["change"] or (cause["step"] and f"{cause['step']}, which has not changed") or cause["reason"]
        yield from ("", f"{cause['documents']:,} {cause['kind']}: {behind}")
        for sample in cause["samples"]:
            yield f"  {common.short(sample['id'])}  {sample['url'] or ''}".rstrip()
            lines = sample["diff"] or [sample["text"] or "[its text may not be shown]"]
            if sample["diff"] == []:
                lines = ["[the same text where it was compared, once identifiers are masked]"]
            yield from (f"      {' '.join(line.split())}" for line in lines)


@common.command()
@click.argument("old")
@click.argument("new")
@click.option(
    "--samples", default=3, show_default=True, type=click.IntRange(0), help="Documents to show for each cause."
)
def diff(old: str, new: str, samples: int) -> None:
    """Explain how two snapshots differ: by source and reason, and by the change of recipe behind that.

    \b
    prov diff v1 v2
    """
    emit(cas.diff(cas.Store(), old, new, samples=samples), _difference_lines)


def _checked_lines(checked: "cas.results.Checked") -> Iterator[str]:
    yield f"{'OK' if checked.ok else 'FAILED'}: {checked.snapshot} delivers {count(checked.documents, 'document')}"
    yield from (f"  {problem}" for problem in checked.problems)
    yield from common.withheld_lines(checked.withheld, checked.remedies)
    for each in checked.coverage:
        if each.expected is not None:
            yield f"  {each.share:6.1%} (expected {each.expected:6.1%})  {each.category} {each.value}"
    yield from (f"warning: {warning}" for warning in checked.warnings)


def _export_checked_lines(checked: "cas.results.ExportChecked") -> Iterator[str]:
    what = f"export {checked.manifest.get('export')} of {checked.manifest.get('snapshot')}, signed by {checked.signer}"
    yield f"{'OK' if checked.ok else 'FAILED'}: {what}"
    yield from (f"  {problem}" for problem in checked.problems)


@common.command()
@click.argument("snapshot", required=False)
@click.option("--purpose", help="Fail unless the snapshot was made for this.")
@click.option("--target", metavar="FILE", help="Compare coverage with the shares in this TOML file.")
@click.option("--against", metavar="SNAPSHOT", help="Compare coverage with an earlier snapshot.")
@click.option("--tolerance", type=float, help="The part of a category that may be missing.  [default: 0.1]")
@click.option("--strict", is_flag=True, default=None, help="Fail on warnings too.")
@click.option("--export", "folder", metavar="DIR", help="Check an export against its manifest. Needs no store.")
@click.option("--trust", metavar="FINGERPRINT", help="With --export: the root key that must stand behind it.")
def check(snapshot: str | None, folder: str | None, trust: str | None, **options: Any) -> None:
    """Exit with 1 if a snapshot is no longer fit to train on.

    \b
    prov check v2 --purpose pretraining --against v1
    prov check --export shards
    """
    given = {name: value for name, value in options.items() if value is not None}
    if snapshot is not None and folder is None and trust is None:
        checked = cas.check(cas.Store(), snapshot, **given)
        emit(checked, _checked_lines, ok=checked.ok)
    elif snapshot is None and folder is not None and not given:
        files = cas.check_export(folder, trust=trust)
        emit(files, _export_checked_lines, ok=files.ok)
    else:
        raise click.UsageError("give a SNAPSHOT with its options, or --export DIR with or without --trust")
