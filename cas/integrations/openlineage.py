"""OpenLineage events for adds, steps, snapshots, exports and training runs. They follow from the history alone."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import NamedTuple
from urllib.parse import quote, urlsplit
from uuid import NAMESPACE_URL, uuid5

from cas.core import refs
from cas.core.commits import Commit
from cas.core.encoding import Object
from cas.core.errors import InputError, RefusedError
from cas.core.times import iso
from cas.rights.gate import source_name
from cas.store.output_files import check_output
from cas.store.store import PathLike, Store
from cas.store.view import View, is_hex_id

PRODUCER = "urn:prov-cas"
_EVENT = "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/RunEvent"
_FACET = "https://openlineage.io/spec/facets/{0}/{1}.json#/$defs/{1}"
_VERSION = _FACET.format("1-0-1", "DatasetVersionDatasetFacet")
_STATISTICS = _FACET.format("1-0-2", "OutputStatisticsOutputDatasetFacet")
_ENGINE = _FACET.format("1-1-1", "ProcessingEngineRunFacet")
_NOT_IN_URI = re.compile(r"[^\w.~!$&'()*+,;=:@/-]")
_TIMEOUT_SECONDS = 30


@dataclass
class Emitted:
    events: int
    head: str  # pass it as `since` next time


class _Dataset(NamedTuple):
    name: str
    version: str | None = None
    rows: int | None = None


class _Job(NamedTuple):
    name: str
    inputs: list[_Dataset]
    outputs: list[_Dataset]


def _snapshot(view: View, name: str) -> _Dataset:
    return _Dataset(f"snapshot/{name}", view.refs[refs.SNAPSHOT / name].object.hex())


def _adds(view: View, commit: Commit) -> Iterator[_Job]:
    changes = view.object(commit.content["changes"])["changes"] if "changes" in commit.content else ()
    for change in (each for each in changes if each.get("group") == "intake" and each["add"]):
        added = view.unpack(change["add"])
        sources = [source_name(view, source) for source, of in view.values("source").items() if of.intersect(added)]
        output = _Dataset(f"dataset/{change['name']}", commit.id.hex(), len(added))
        yield _Job(f"add/{change['name']}", [_Dataset(f"source/{name}") for name in sorted(sources)], [output])


def _jobs(view: View, commit: Commit) -> Iterator[_Job]:
    yield from _adds(view, commit)
    pins: dict[str, list[refs.Pin]] = {}
    for ref, target in sorted(commit.content.get("refs", {}).items()):
        kind, _, name = ref.partition("/")
        content = view.object(target)
        if kind == "pass":
            kept = content["in"] - content["dropped"] - content["failed"]
            before, after = _Dataset(f"dataset/{name}", commit.content["parent"].hex()), commit.id.hex()
            yield _Job(f"step/{view.object(content['step'])['step']}", [before], [_Dataset(before.name, after, kept)])
        elif kind == "result" and commit.content["operation"] == "run":
            ran_on = view.note(commit.content.get("note")).get("dataset")
            kept = len(view.unpack(content["output"]) - view.found("dropped"))
            before, after = _Dataset(f"dataset/{ran_on}", commit.content["parent"].hex()), commit.id.hex()
            yield _Job(f"step/{view.object(content['step'])['step']}", [before], [_Dataset(before.name, after, kept)])
        elif kind == "snapshot":
            dataset = _Dataset(f"dataset/{content['dataset']}", content["head"].hex())
            yield _Job(ref, [dataset], [_Dataset(ref, target.hex(), content["documents"])])
        elif kind == "export":
            written = [_Dataset(ref, target.hex(), content["documents"])] if content["shards"] else []
            job = "/".join(filter(None, ("export" if written else "read", content["run"])))
            yield _Job(job, [_snapshot(view, content["snapshot"])], written)
        elif kind == "pin":
            pins.setdefault(content["run"], []).append(content)
    for run, (first, *others) in pins.items():
        release = first.get("model_version") or first.get("weights")
        model = [_Dataset(f"model/{first['model']}", release)] if first.get("model") else []
        yield _Job(f"train/{run}", [_snapshot(view, each["snapshot"]) for each in (first, *others)], model)


def _facet(schema: str, **fields: object) -> Object:
    return {"_producer": PRODUCER, "_schemaURL": schema, **fields}


def _described(namespace: str, dataset: _Dataset) -> Object:
    """Escapes what a URI cannot hold, since DataHub parses the name as one and drops the dataset if that fails."""
    name = _NOT_IN_URI.sub(lambda found: quote(found[0]), dataset.name)
    described: Object = {"namespace": namespace, "name": name}
    if dataset.version:
        described["facets"] = {"version": _facet(_VERSION, datasetVersion=dataset.version)}
    if dataset.rows is not None:
        described["outputFacets"] = {"outputStatistics": _facet(_STATISTICS, rowCount=dataset.rows)}
    return described


def _first_after(view: View, since: str | None) -> int:
    if since is None:
        return 0
    found = [index for index, each in enumerate(view.commits) if each.hex().startswith(since.lower())]
    if not is_hex_id(since) or len(found) != 1:
        raise InputError(f"{since!r} does not name one commit: `prov log --oneline` lists them")
    return found[0] + 1


def events(view: View, *, since: str | None = None, namespace: str | None = None) -> Iterator[Object]:
    """A START and a COMPLETE for each job, oldest first. Run ids follow from commit ids, so a repeat is harmless."""
    space = namespace or f"prov://{view.commits[0].hex()[:12]}"
    commits = map(view.folder.commit, view.commits[_first_after(view, since) :])
    engine = {"processing_engine": _facet(_ENGINE, name="prov", version=version("prov-cas"))}  # DataHub requires it
    return (
        {
            "eventType": state,
            "eventTime": iso(commit.content["time"]),
            "producer": PRODUCER,
            "schemaURL": _EVENT,
            "run": {"runId": str(uuid5(NAMESPACE_URL, f"{PRODUCER}:{commit.id.hex()}:{number}")), "facets": engine},
            "job": {"namespace": space, "name": job.name},
            "inputs": [_described(space, each) for each in job.inputs],
            "outputs": [_described(space, each) for each in job.outputs],
        }
        for commit in commits
        for number, job in enumerate(_jobs(view, commit))
        for state in ("START", "COMPLETE")
    )


def _post(url: str, bodies: Iterable[bytes]) -> int:
    """No redirect is followed, so the key goes only where the user sent it."""
    from http.client import HTTPConnection, HTTPException, HTTPSConnection

    key, sent = os.environ.get("OPENLINEAGE_API_KEY", "").strip(), 0
    headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {key}"} if key else {})}
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or not key.isprintable():
            raise ValueError
        connect = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        connection = connect(parts.hostname, parts.port or connect.default_port, timeout=_TIMEOUT_SECONDS)
    except (ValueError, HTTPException):
        raise InputError("give the endpoint as http(s)://HOST/PATH, and any key in OPENLINEAGE_API_KEY") from None
    for body in bodies:
        try:
            connection.request("POST", (parts.path or "/") + (parts.query and f"?{parts.query}"), body, headers)
            status = connection.getresponse().status
            problem = None if 200 <= status < 300 else f"it answered {status}"
        except (OSError, HTTPException, UnicodeError) as error:
            problem = str(error) or type(error).__name__
        finally:
            connection.close()
        if problem:
            remedy = "check the URL and OPENLINEAGE_API_KEY, then send them again"
            raise RefusedError(f"{parts.hostname} took {sent} events, then failed ({problem}): {remedy}", events=sent)
        sent += 1
    return sent


def emit_events(
    store: Store,
    *,
    file: PathLike | None = None,
    url: str | None = None,
    since: str | None = None,
    namespace: str | None = None,
) -> Emitted:
    """Append the events after the commit `since` to a file, one a line, or post each to an endpoint."""
    if (file is None) == (url is None):
        raise InputError("say where the events go, with either -o FILE or --url URL")
    view = store.view()
    bodies = [json.dumps(event).encode() for event in events(view, since=since, namespace=namespace)]
    if file is None:
        return Emitted(_post(url or "", bodies), view.head.hex())
    path = check_output(file, lambda old: None if b'"eventTime"' in old.partition(b"\n")[0] else "holds no events")
    with path.open("ab") as output:
        output.writelines(body + b"\n" for body in bodies)
    return Emitted(len(bodies), view.head.hex())
