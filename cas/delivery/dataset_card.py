"""What goes with an export's shards to describe them: the dataset card, the Croissant file and the credits."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from io import BufferedReader
from typing import BinaryIO

from cas.core.encoding import Object
from cas.core.sets import Members
from cas.delivery.columns import Shape
from cas.delivery.contents import Contents
from cas.delivery.croissant import CROISSANT, croissant
from cas.delivery.formats import loaded_as
from cas.delivery.rows import Piece, masked
from cas.delivery.shards import asks_for_credit, attribution_fields, credit_line, credits_in
from cas.recipes.describing import settings_of
from cas.rights.gate import been_through, personal, source_name
from cas.snapshots.attribution import Attribution, merged_from
from cas.steps.pii.masking import mask, mask_value
from cas.store.storage import Location, sync_file, write_new
from cas.store.view import View

CARD, ATTRIBUTION = "README.md", "ATTRIBUTION.txt"
_FIELDS = "These documents may have been changed by cleaning. Fields: id, licence, source, URL, credits.\n\n"

# The Hub refuses a card with a licence that is not in its list.
_HUB_LICENSES = frozenset(
    """afl-3.0 agpl-3.0 apache-2.0 artistic-2.0 bsd-2-clause bsd-3-clause bsl-1.0 cc0-1.0 cc-by-2.0 cc-by-2.5 cc-by-3.0
    cc-by-4.0 cc-by-sa-3.0 cc-by-sa-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0 cc-by-nd-4.0 cc-by-nc-nd-3.0
    cc-by-nc-nd-4.0 cc-by-nc-sa-2.0 cc-by-nc-sa-3.0 cc-by-nc-sa-4.0 cdla-permissive-1.0 cdla-permissive-2.0
    cdla-sharing-1.0 epl-2.0 eupl-1.2 gpl-2.0 gpl-3.0 isc lgpl-2.1 lgpl-3.0 mit mpl-2.0 odc-by odbl pddl unlicense
    zlib""".split()
)


def _feature(name: str, shape: Shape) -> Object:
    if isinstance(shape, tuple):
        return {"name": name, "list": [_feature(key, "string") for key in shape]}
    return {"name": name, "dtype": shape}


def _literal(text: str) -> str:
    """Escape users' text for a Markdown table."""
    return "".join(each if each.isalnum() or each in " .,-" else f"&#{ord(each)};" for each in text)


def _code(text: str) -> str:
    """Users' text as a code span in a Markdown table."""
    plain = " ".join(text.replace("`", "'").replace("\\", "\u29f5").replace("|", "\\|").split())
    return f"`{plain}`" if plain else ""


def _hub_license(license: str | None) -> str:
    name = (license or "").lower().removesuffix("-only").removesuffix("-or-later")
    known = (each for each in (name, name.removesuffix("-1.0")) if each in _HUB_LICENSES)
    return next(known, "other" if license else "unknown")


def _front(contents: Contents, licenses: list[str | None]) -> Object:
    layout, splits = contents.layout, contents.splits
    front: Object = {"pretty_name": contents.frozen.name, "tags": ["prov"]}
    front["license"] = list(dict.fromkeys(map(_hub_license, licenses)))
    if contents.languages:
        front["language"] = contents.languages
    if layout.columns:
        format = loaded_as(layout)
        shapes = {name: format.binary_dtype if of == "binary" else of for name, of in layout.columns.items()}
        files = [{"split": name, "path": f"{name}-*{format.suffix}"} for name in splits]
        # The digest changes the cache key of `datasets`, which would otherwise serve rows that are now removed.
        front["configs"] = [{"config_name": "default", "data_files": files, "description": f"Shards {contents.digest}"}]
        front["dataset_info"] = {"features": [_feature(name, shape) for name, shape in shapes.items()]}
    return front


def _order(view: View, contents: Contents) -> Iterator[str]:
    entry = contents.entry
    seed = view.object(next(iter(entry["orders"].values())))["seed"]
    yield (
        "The documents are in the store's order."
        if seed is None
        else f"The documents are shuffled with the seed {seed}."
    )
    if "tokenizer" in entry:
        used, tokens = entry["tokenizer"], entry["tokens"]
        yield f"The tokenizer is `{used['digest']}`. A token takes {used['width']} bytes, and token {used['eos_id']}"
        yield f"ends each document. {tokens['unique']:,} tokens are unique, and {tokens['repeated']:,} are repeats."
    if contents.layout.twins:
        yield "`datasets` would change some values in the JSONL files, so it is given their Parquet twins."
    yield "\n| Split | Documents | With repeats |\n|---|--:|--:|"
    yield from (f"| {name} | {each.documents:,} | {each.rows:,} |" for name, each in contents.splits.items())
    yield ""


def _recipes(view: View, contents: Contents) -> Iterator[str]:
    for dataset, recipe in contents.frozen.recipes(view).items():
        if recipe:
            yield f"\nThe recipe of the dataset {_literal(dataset)}:\n"
            yield "| Step | Version | Settings | In | Kept | Dropped |\n|---|---|---|--:|--:|--:|"
        for step in recipe:
            words = map(_code, (step["step"], step["version"], mask(settings_of(step))))
            yield f"| {' | '.join(words)} | {step['in']:,} | {step['kept']:,} | {sum(step['dropped'].values()):,} |"


def _card(view: View, contents: Contents, counts: list[tuple[Attribution, int]], credited: bool) -> Iterator[str]:
    import yaml

    frozen, front = contents.frozen, _front(contents, [each.license for each, _ in counts])
    policy = view.object(frozen.content["policy"])["name"]
    yield f"---\n{yaml.safe_dump(front, sort_keys=False)}---\n\n# {_literal(frozen.name)}\n"
    yield f"{len(contents.members):,} of the {len(frozen.members):,} documents of the snapshot `{frozen.id.hex()}`,"
    yield f"admitted by the {policy} policy for {_literal(frozen.content['purpose'])}.\n"
    if frozen.is_raw(view):
        yield "**These documents were not required to pass `pii`, and may hold personal data.**\n"
    yield from _order(view, contents)
    if merged := len(contents.whole.merged):
        yield f"Merged from several: {merged:,}. The table counts each document that went into them.\n"
    yield "| Source | Licence | Documents |\n|---|---|--:|"
    for (source, license), count in counts:
        yield f"| {_literal(source)} | {_literal(license or 'none stated')} | {count:,} |"
    yield from _recipes(view, contents)
    yield "\nEach document keeps its own licence." + (f" {ATTRIBUTION} holds the credits." if credited else "")
    yield "To check these files against their signed manifest: `prov check --export FOLDER --trust FINGERPRINT`."


def _credited_datasets(view: View, members: Members, raw: bool) -> Iterator[str]:
    for license, of in view.values("dataset_license").items():
        for source, held in view.values("source").items() if asks_for_credit(license) else ():
            if held.intersect(of & members):
                line = f"Holds data from the dataset {source_name(view, source)!r}, under {license}.\n"
                yield line if raw else mask(line)


def _credit_parents(view: View, piece: Piece, file: BinaryIO | None) -> Counter[Attribution]:
    """Count the parents of a piece's merged documents, and write a line for each whose licence asks for credit."""
    counts = Counter[Attribution]()
    unmasked = (
        Members() if piece.raw else personal(view) - been_through(view.within(), "pii")
    )  # `mask` would miss names

    def credits(meta: str | None) -> Object:
        return credits_in(meta) if piece.raw else mask_value(credits_in(meta))

    for _, entry, parents in merged_from(view, piece.merged):
        lines = []
        for at, attribution, record in parents:
            counts[attribution := attribution if piece.raw else masked(attribution)] += 1
            lines.append((attribution, piece.url(record), {} if at in unmasked else credits(record.get("meta"))))
        if lines and (own := credits(entry.record.get("meta"))) and own != lines[0][2]:  # credits that the merge added
            lines[0] = *lines[0][:2], lines[0][2] | own
        for attribution, url, named in lines:
            if file and asks_for_credit(attribution.license):
                file.write(credit_line(entry.id.hex(), attribution_fields(attribution), url, named))
    return counts


def credits_kept(view: View, earlier: Location, gone: Members) -> Iterator[bytes]:
    """The documents' lines in an earlier attribution file, less those of some records."""
    ids = {identity.hex().encode() for identity in view.ids(gone)}
    with earlier.open("rb") as file:
        lines = BufferedReader(file)  # type: ignore[type-var]
        yield from (line for line in lines if line[64:65] == b"\t" and line[:64] not in ids)


def write_card_and_credits(
    view: View, contents: Contents, credits: Callable[[Location, BinaryIO], None], *, credit_parents: bool = True
) -> dict[str, Location]:
    """The card, the Croissant file and, if a licence asks for credit, the attribution file, which `credits` fills."""
    whole, folder = contents.whole, contents.layout.folder
    datasets = list(_credited_datasets(view, contents.members, whole.raw))
    credited = bool(datasets) or any(asks_for_credit(attribution.license) for attribution in whole.attributions)
    counts = +Counter({attribution: len(of - whole.merged) for attribution, of in whole.attributions.items()})
    with (folder / ATTRIBUTION).open("xb") if credited else nullcontext() as file:
        if file:
            file.write("".join([*datasets, _FIELDS]).encode())
            credits(folder / ATTRIBUTION, file)
        if whole.merged:
            counts += _credit_parents(view, whole, file if credit_parents else None)
        if file:
            sync_file(file)
    ranked = sorted(counts.items(), key=lambda item: (-item[1], repr(item[0])))
    write_new(folder / CARD, "".join(f"{line}\n" for line in _card(view, contents, ranked, credited)).encode())
    write_new(folder / CROISSANT, croissant(contents, [each.license for each, _ in ranked]))
    return {name: folder / name for name in (CARD, CROISSANT, *([ATTRIBUTION] if credited else []))}
