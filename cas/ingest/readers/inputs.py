"""From the user's arguments to a list of files."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from cas.core.errors import InputError, import_extra
from cas.core.urls import without_credentials
from cas.ingest.readers import cards
from cas.store.storage.s3_client import aws_session


class Code(NamedTuple):
    """What a repository says of one of its files."""

    repository: str
    path: str
    revision: str | None  # the commit that is checked out
    blob: str | None  # git's id of the file in that commit
    license: str | None = None
    license_file: str | None = None
    holders: tuple[str, ...] = ()


class Input(NamedTuple):
    path: str  # absolute, a URL, or "-"
    size: int | None  # None: a pipe, which can be read only once
    name: str = ""  # relative to the folder that the user named
    dataset: dict[str, Any] | None = None
    members: tuple[str, ...] = ()  # the way to a file inside a WACZ
    alias: str | None = None  # what to call a temporary copy
    beside_archives: bool = False  # found in a folder of web archives, where a table may only describe them
    top: str | None = None  # its dataset's top folder, else the folder that the user named
    config: str | None = None
    split: str | None = None
    code: Code | None = None
    among_source: bool = False  # a table by its name, among more files of source code than tables

    @property
    def label(self) -> str:
        """The name for messages and reports."""
        return printable("!".join((self.alias or _without_secrets(self.path), *self.members)))


def printable(name: str) -> str:
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def is_url(path: str) -> bool:
    return "://" in path and not path.startswith("/")


def _without_secrets(path: str) -> str:
    """Strip credentials from each URL of a chain such as zip://a::https://host/b, and a query, which may sign it."""
    if not is_url(path):
        return path
    return re.sub(r"\?.*=.*", "", "".join(map(without_credentials, re.split(r"(?=://)", path))))


def resolve(paths: Sequence[str]) -> list[Input]:
    """List the files that paths, folders, globs, URLs and `-` stand for, each once."""
    found: dict[str, Input] = {}
    for argument in map(os.fspath, paths):
        try:
            files = list(_remote(argument) if is_url(argument) else _local(argument))
        except OSError as error:
            name = printable(str(error.filename or _without_secrets(argument)))
            raise InputError(f"cannot read {name}: {error.strerror or 'not found'}; check the path") from error
        if not files:
            raise InputError(f"{printable(_without_secrets(argument))} holds or matches no files; check the path")
        for file in files:
            found.setdefault(file.path, file)
    return list(found.values())


def _local(argument: str) -> Iterator[Input]:
    if argument == "-":
        yield Input("-", None, "stdin", alias="standard input")
        return
    matches, base = [argument], None
    if not os.path.lexists(argument) and glob.has_magic(argument):
        matches, base = sorted(glob.glob(argument, recursive=True)), os.path.abspath(_fixed_part(argument))
    enclosing = cache(cards.enclosing)
    for match in matches:
        status, path = os.stat(match), os.path.abspath(match)
        folder = path if stat.S_ISDIR(status.st_mode) else os.path.dirname(path)
        dataset, top = enclosing(folder if enclosing(folder)[0] else base or folder)
        name = os.path.relpath(path, base or folder)
        if path == folder:
            yield from _walk(path, "" if name == "." else name + "/", dataset, top or base or path, ())
        elif not (base and cards.is_card(name, dataset)):
            yield Input(path, status.st_size if stat.S_ISREG(status.st_mode) else None, name, dataset, top=top or base)


def _fixed_part(pattern: str) -> str:
    return os.path.dirname(re.split(r"[*?\[]", pattern)[0])


def _walk(
    folder: str, prefix: str, dataset: dict[str, Any] | None, top: str, above: tuple[str, ...]
) -> Iterator[Input]:
    real = os.path.realpath(folder)
    if real in above:  # a link back up the tree
        return
    if snapshot := cards.current_snapshot(folder):
        folder = snapshot
    own = cards.in_folder(folder)
    dataset, top = (own, folder) if own else (dataset, top)
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    archives = any(entry.name.removesuffix(".gz").endswith((".warc", ".wacz", ".arc", ".wet")) for entry in entries)
    for entry in entries:
        if entry.name.startswith(".") or cards.is_card(entry.name, own):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", dataset, top, (*above, real))
        elif stat.S_ISREG((status := entry.stat()).st_mode):
            yield Input(entry.path, status.st_size, prefix + entry.name, dataset, beside_archives=archives, top=top)


def file_system(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path in it."""
    import fsspec

    on_s3 = re.search(r"(?:^|::)(s3a?)://", url)
    options = {on_s3[1]: {"session": _aws_session(os.getpid())}} if on_s3 else {}
    if url.startswith(("http://", "https://")):
        import_extra("aiohttp", "http")
    system, path = fsspec.url_to_fs(url, **(options[on_s3[1]] if on_s3 and "::" not in url else options))
    return system, path


@cache
def _aws_session(_process: int) -> Any:
    return aws_session("aiobotocore.session")


def _remote(url: str) -> list[Input]:
    try:
        system, path = file_system(url)
        if url.startswith(("http://", "https://")):
            return [Input(url, _size_if_seekable(system, path), url.partition("?")[0].rpartition("/")[2])]
        on_hub = url.startswith("hf://") and not path.startswith("buckets/")  # a bucket has no revisions
        if on_hub:
            path = cards.pinned(system, path)
        if glob.has_magic(path):
            base, entries = _fixed_part(path), system.glob(path, detail=True)
        elif system.isfile(path):
            base, entries = os.path.dirname(path), {path: system.info(path)}
        else:
            base, entries = path, system.find(path, detail=True)
        dataset, root = cards.remote(system, base, on_hub)
    except (OSError, InputError):
        raise
    except Exception as error:  # each storage library has errors of its own
        raise InputError(f"cannot list {_without_secrets(url)}: {error}") from error
    chain = "".join(url.partition("::")[1:])
    top = system.unstrip_protocol(root).rstrip("/") if dataset or path not in entries else None
    files = []
    for found, entry in sorted(entries.items()):
        name = found.removeprefix(base).lstrip("/")
        passed_over = "/." in "/" + name or cards.is_card(name, dataset)
        if entry["type"] == "file" and (found == path or not passed_over):
            files.append(Input(system.unstrip_protocol(found) + chain, entry["size"], name, dataset, top=top))
    return files


def _size_if_seekable(system: Any, url: str) -> int | None:
    """A web server that ignores ranges is read like a pipe."""
    with system.open(url, cache_type="none") as stream:
        try:
            stream.seek(1)
            stream.read(1)
        except ValueError:
            return None
        return int(stream.size)
