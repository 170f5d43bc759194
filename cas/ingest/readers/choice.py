"""From the arguments of `add` to the files that it reads, each with what its dataset or repository says of it."""

from collections.abc import Sequence

from cas.ingest.readers import hub, repositories
from cas.ingest.readers.inputs import Input, resolve
from cas.ingest.readers.splits import ReadOptions

Names = str | Sequence[str] | None


def choose(paths: Sequence[str], options: ReadOptions, splits: Names, configs: Names) -> tuple[list[Input], list[str]]:
    """The files, and notices for the user."""
    files, unread = repositories.describe(resolve(paths))
    files, left_out = hub.choose(files, _listed(splits), _listed(configs))
    return files, [*left_out, *(() if "license" in options.fields else unread)]


def _listed(names: Names) -> list[str]:
    return [name.strip() for each in ([names] if isinstance(names, str) else names or ()) for name in each.split(",")]
