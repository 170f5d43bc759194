"""`prov import-step`."""

import os
from collections.abc import Iterator
from typing import Any

import click

import cas

from . import common
from .common import count, emit
from .run import setting, step_lines

_REFUSALS = {
    "unknown_parent": "no record has the parent's id",
    "withheld_parent": "the gate withholds a parent; `prov status` says why",
    "replaced_parent": "a parent has been through this step, or is not in the dataset now",
    "mixed_rights": "the parents are under different grants, or only some have a licence",
}


def _lines(imported: "cas.results.Imported") -> Iterator[str]:
    yield from step_lines(imported.step)
    for reason, number in imported.refused.items():
        yield f"  {number:>9,}  rows left out: {_REFUSALS.get(reason, reason)}"
    if imported.missing:
        yield (
            f"No row names {count(imported.missing, 'eligible document')}. They stay as they are; if the step dropped"
            " them, run this again with --drop-missing."
        )


@common.command("import-step")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--name", help="The step's name.")
@click.option("--version", help="The step's version.")
@click.option("--field", "fields", multiple=True, metavar="NAME=COLUMN", help="The column of `parents` or `text`.")
@click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="A parameter that the step ran with.")
@click.option("--drop-missing", is_flag=True, help="The step saw the whole dataset, and dropped what no row names.")
@click.option("--keep-going", is_flag=True, help="Leave out damaged rows, and those without known parents.")
@click.option("--source", metavar="NAME", help="For a spool: the source of what the pipeline read.")
@click.option("--kind", help="For a spool: that source's kind.")
@click.option("--collector", metavar="NAME/VERSION", help="For a spool: as in `prov add`.")
@click.option("--license", metavar="SPDX", help="For a spool: as in `prov add`.")
@click.option("--replace-license", is_flag=True, help="For a spool: as in `prov add`.")
@click.option("--grant", metavar="ID", help="For a spool: as in `prov add`.")
@click.option("--assume-allowed", is_flag=True, help="For a spool: as in `prov add`.")
@common.step_options
def import_step(
    paths: tuple[str, ...],
    name: str | None,
    version: str | None,
    fields: tuple[str, ...],
    settings: tuple[str, ...],
    jobs: int | None,
    ray: str | None,
    **options: Any,
) -> None:
    """Record work that was done elsewhere as a step.

    PATH is a JSONL or Parquet file whose rows name the records that they were made from, or the spool of a tracked
    datatrove pipeline.

    \b
    prov import-step clean.jsonl --name translate --version 2 --field parents=made_from
    prov import-step spool/ --source crawl-05 --assume-allowed
    """
    from cas.integrations.datatrove_spool import import_spool, is_spool

    store = cas.Store()
    of_add = ("source", "kind", "collector", "license", "replace_license", "grant", "assume_allowed")
    adding = {key: options.pop(key) for key in of_add}
    with common.workers(jobs, ray) as pool:
        if any(map(is_spool, paths)):
            if paths[1:] or name or version or fields or settings:
                raise click.UsageError(
                    "a spool describes its own step: give one, without --name, --version, --field or --set"
                )
            imported = import_spool(store, paths[0], jobs=pool, **adding, **options)
        elif not (name and version):
            if "://" not in paths[0] and not os.path.exists(paths[0]):
                raise cas.InputError(f"{paths[0]} does not exist: check the path, or run the pipeline that writes it")
            raise click.UsageError(
                f"{paths[0]} is not a datatrove spool: for a file, give the step's --name and --version"
            )
        elif any(adding.values()):
            raise click.UsageError(
                "rows take their source and rights from their parents, so these cannot be given here"
            )
        else:
            parameters = {key: setting(text) for key, text in common.pairs("--set", settings).items()}
            options |= {"fields": common.pairs("--field", fields), "parameters": parameters}
            imported = cas.import_step(store, paths, name=name, version=version, jobs=pool, **options)
    emit(imported, _lines)
