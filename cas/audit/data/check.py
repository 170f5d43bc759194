"""Checks a prov proof, or the commits of a store, without prov. Needs: pip install cbor2 blake3 cryptography

    python check.py FILE.proof FINGERPRINT
    python check.py STORE/.prov FINGERPRINT

The formats are in docs/format.md. For a store it checks signatures, roles, links and
revocations, and reads no record or blob.
"""

import re
import sys
import unicodedata
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import cbor2
from blake3 import blake3
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

Map = dict[Any, Any]
PROOF = "format chain commit kept snapshot kind value key present bucket path records gaps"
RECORD = "data origin position path marks marks_path row index row_path"
GAPS = {"erased", "links", "long", "masked", "merged", "private", "redirect", "removed"}
NORMAL = r"([a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:]+\])(?:(:[1-9]\d*|:0)?((?:/[^?#]*[^/?#])?)/(?:\?([^#]+))?(#.+)?)?"
ADDRESS = r"(?:[a-zA-Z][\w+.-]*://)?(?:[^/\s]*@)?(?:[\w.-]+|\[[\w:]+\])(?::\d{0,4})?(?:[/?#]|$)"
TRACKING = (
    r"(?i)(utm_\w+|fbclid|gclid|gclsrc|dclid|gbraid|wbraid|msclkid|yclid|twclid|ttclid|igshid|mc_cid|mc_eid|_ga|_gl"
    r"|_hsenc|_hsmi|mkt_tok)(=|$)"
)
RULED_OUT = {
    1: "scheme, www., host's case, trailing slash, anchor, common tracking parameters",
    2: "scheme, www., host's case, trailing slash, anchor, common tracking parameters, escapes, order of parameters",
}


def need(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def digest(kind: str, data: bytes) -> bytes:
    return blake3(data, derive_key_context=f"prov 2027-01-01 {kind}").digest()


def encode(value: object) -> bytes:
    return cbor2.dumps(value, canonical=True)


def included(leaf: bytes, index: int, count: int, path: list[bytes], root: bytes) -> bool:
    """RFC 9162's tree, from the top down: the left side holds the largest power of two below the count."""
    if type(index) is not int or not 0 <= index < count:
        return False
    sides = []
    while count > 1:
        left = 1 << ((count - 1).bit_length() - 1)
        sides.append(index >= left)
        index, count = (index - left, count - left) if index >= left else (index, left)
    for on_right, sibling in zip(reversed(sides), path, strict=True):
        leaf = digest("tree node", sibling + leaf if on_right else leaf + sibling)
    return leaf == root and all(len(sibling) == 32 for sibling in path)


def escaped(text: str, safe: str) -> str:
    text = unicodedata.normalize("NFC", unquote(text, errors="surrogateescape"))
    return quote(text, "!$'()*,;:@" + safe, errors="surrogateescape")


def after_host(path: str, query: str, fragment: str) -> str:
    """Normal form 2 of what follows a URL's host and port."""
    pairs = (pair.partition("=") for pair in re.split("&(?:amp(?:;|%3[Bb]))*", query.replace("+", " ")))
    written = (escaped(name, "/?") + (value and "=" + escaped(value, "/?=")) for name, _, value in pairs)
    query = "&".join(sorted(pair.replace("%20", "+") for pair in written if pair and not re.match(TRACKING, pair)))
    path, route = "/".join(escaped(each, "&+=") for each in path.split("/")), escaped(fragment, "&+=/?").rstrip("/")
    return path.rstrip("/") + "/" + (query and "?" + query) + ("#" + route if re.match("[!/].", route) else "")


def is_normal(kind: str, value: str, version: int) -> bool:
    """Absence shows something only of a value in normal form: any other spelling of what is there is absent too."""
    found = re.fullmatch(NORMAL, value, re.A)
    if not found or (found[3] is None) != (kind == "domain"):
        return kind == "url" and bool(re.match("(?i)urn:|doi:", value))
    host, port, path, query, route = (part or "" for part in found.groups())
    if port in (":80", ":443") or {".", ".."} & set(path.split("/")) or not re.fullmatch("[!-~]+", value):
        return False
    if version == 2:
        whole = kind == "domain" or host + port + after_host(path, query, route[1:]) == value
        return whole and not re.match(r"www\.[^.]+\.", host)
    escapes = all(
        quote(unquote(each, "latin-1"), "", "latin-1") == each for each in re.findall("%[0-9a-fA-F]{2}", value)
    )
    kept = not query or all(pair and not re.match(TRACKING, pair) for pair in query.split("&"))
    return version == 1 and escapes and kept and not route and not re.match(r"www\.(?!www\.)[^.]+\.", host)


def may_be(url: str, value: str) -> bool:
    """Whether a record's URL has this normal form, under either version. One that needs a full parser passes."""
    found = re.fullmatch(
        r"(?:https?://)?((?:[a-z0-9-]+\.)+[a-z]+)((?:/[\w~-][\w~.%-]*)*/?)(?:\?([\w=&~.-]*))?", url, re.A
    )
    host, _, rest = value.partition("/")
    if not found:
        return True
    path, _, query = f"/{rest}".partition("?")
    same_host = re.sub(r"^(www\.)+", "", found[1]) == re.sub(r"^(www\.)+", "", host)
    return same_host and after_host(found[2], found[3] or "", "") == after_host(path, query, "")


def open_commit(data: bytes) -> Map:
    protected, _, payload, signature = cbor2.loads(data).value
    signer = cbor2.loads(protected)[4]
    header = encode({1: -8, 3: "application/prov-commit+cbor", 4: signer})
    need(data == encode(cbor2.CBORTag(18, [header, {}, payload, signature])), "not a COSE_Sign1 commit")
    signed = {"signer": signer, "signature": signature, "message": encode(["Signature1", header, b"", payload])}
    return {**cbor2.loads(payload), **signed, "id": digest("commit", data)}


def admit(keys: Map, commit: Map) -> Map:
    """Check a commit under a key list (empty at the start), and return the list that holds after it."""
    listed = {digest("key", key["public"]): key for key in commit.get("keys", ())}
    key = (keys or listed).get(commit["signer"], {"roles": []})
    adds = "segments" in commit or any(name.startswith("snapshot/") for name in commit.get("refs", ()))
    roles = {"writer"} if "erasure" not in commit else {"writer", "eraser"} if adds else {"eraser"}
    manages = not {"keys", "revokes", "kept"}.isdisjoint(commit)
    need("root" in key["roles"] or (not manages and roles <= set(key["roles"])), "a signer lacks the role")
    Ed25519PublicKey.from_public_bytes(key["public"]).verify(commit["signature"], commit["message"])
    need(not manages or "root" in listed.get(commit["signer"], {}).get("roles", ()), "a root removes itself")
    return listed if manages else keys


def need_trust(key_commits: list[Map], trust: str) -> None:
    need(any(each["signer"].hex().startswith(trust) for each in key_commits), "no root key has that fingerprint")


def check_store(folder: Path, trust: str) -> list[str]:
    commits: Map = {}
    keys: Map = {None: {}}  # the list in force after each commit
    authority: Map = {None: None}  # and the commit that set it

    def ancestors(head: bytes) -> set[bytes]:
        found, waiting = set(), [head]
        while waiting:
            if (at := waiting.pop()) not in found:
                if at not in commits:
                    commits[at] = open_commit((folder / "commits" / at.hex()).read_bytes())
                    need(commits[at]["id"] == at, f"commit {at.hex()} does not match its name")
                found.add(at)
                waiting += [commits[at][link] for link in ("parent", "joins") if link in commits[at]]
        return found

    def line(at: bytes | None, known: Map) -> list[Map]:
        found = []
        while at and at not in known:
            found.append(commits[at])
            at = commits[at].get("parent")
        return found[::-1]

    head = bytes.fromhex((folder / "HEAD").read_text())
    for tip in ancestors(head):
        for commit in line(tip, keys):
            at, parent = commit["id"], commit.get("parent")
            need(commit.get("authority") == authority[parent], "a commit names a key list that is not in force")
            need(commit.get("format", parent and 1) in (1, 2), "the store has another format")
            keys[at], authority[at] = admit(keys[parent], commit), at if "keys" in commit else authority[parent]
    key_commits = [commit for commit in line(head, {}) if "keys" in commit]
    need_trust(key_commits, trust)
    revocations = [each["revokes"] for each in key_commits if "revokes" in each]
    for key, last in {each["key"]: each["last_good"] for each in revocations}.items():
        late = [at.hex() for at in keys.keys() - ancestors(last) if at and commits[at]["signer"] == key]
        need(not late, f"a revoked key signed after its last good commit: {late}")
    return [f"{len(commits)} commits are signed and linked; the head is {head.hex()}"]


def check_record(shown: Map, roster: Map) -> Map:
    """A record, once it is shown to be in its segment, and the snapshot's roster to mark its position."""
    need(shown.keys() == set(RECORD.split()) and type(shown["origin"]) is list, "a record's entry is malformed")
    (root, count, commit, _, marks_root), position = shown["row"], shown["position"]
    identity, marks, row = digest("record", shown["data"]), shown["marks"], digest("roster row", encode(shown["row"]))
    need(included(row, shown["index"], roster["count"], shown["row_path"], roster["root"]), "a row is not signed")
    need(included(identity, position, count, shown["path"], root), "a record is not in its segment")
    marked = included(digest("roster marks", marks), position // 256, -(-count // 256), shown["marks_path"], marks_root)
    need(marked and marks[position % 256] in (1, 2), "a record is not in the snapshot")
    record = cbor2.loads(shown["data"])
    need([digest("object", each) for each in shown["origin"]] in ([], [record["origin"]]), "a wrong origin")
    return {**record, "id": identity, "member": marks[position % 256] == 2, "commit": commit}


def check_lineage(proof: Map, roster: Map) -> list[str]:
    line, gaps = [check_record(shown, roster) for shown in proof["records"]], proof["gaps"]
    if not proof["present"] or proof["kind"] == "domain":
        need(not line and not gaps, "a lineage to spare")
        return []
    need(len({each["id"] for each in line}) == len(line), "a record to spare")
    need(len({each.get("url") for each in line}) <= 1, "records of several documents")
    bodies = [each["body"].hex() for each in line if "body" in each]
    need(proof["kind"] == "url" or not line or proof["value"] in bodies, "the lineage of another body")
    urls = [each.get("url") for each in line] if proof["kind"] == "url" else []
    need(all(url and may_be(url, proof["value"]) for url in urls), "the lineage of another URL")
    linked = all(parent["id"] in child.get("parents", ()) for child, parent in pairwise(line))
    whole = bool(line) and linked and (line[0]["member"] or "survivor" in line[0]) and "parents" not in line[-1]
    need(whole != bool(gaps) and gaps == sorted(GAPS & set(gaps)), "the lineage does not have the stated gaps")
    lines = [f"{one['kind']} {one['id'].hex()} of {one.get('url')} in commit {one['commit'].hex()}" for one in line]
    return lines + [f"the lineage has a gap; the prover says: {gap}" for gap in gaps]


def check_proof(data: bytes, trust: str) -> list[str]:
    proof = cbor2.loads(data)
    need(proof.keys() == set(PROOF.split()) and proof["format"] == "prov proof 1", "not a proof")
    need(encode(proof) == data, "not the deterministic encoding")
    lists = [proof[name] for name in ("chain", "kept", "path", "records", "gaps")] + [each[1] for each in proof["kept"]]
    lists += [each[name] for each in proof["records"] for name in ("path", "marks_path", "row_path")]
    need(all(type(each) is list for each in lists), "a list is malformed")
    chain, commit = list(map(open_commit, proof["chain"])), open_commit(proof["commit"])
    keys: Map = {}
    for each in chain:
        need("keys" in each, "the key chain holds another kind of commit")
        keys = admit(keys, each)
    need(all(one["signer"] != two["signer"] for one, two in pairwise(chain)), "a key commit to spare")
    need_trust(chain, trust)
    if commit["signer"] in keys:
        need(admit(keys, commit) and not proof["kept"], "a path to spare")
    else:
        ((index, path),), kept = proof["kept"], chain[-1]["kept"]
        need(included(commit["id"], index, kept["count"], path, kept["root"]), "the signer's key is revoked")
    snapshot, identity = cbor2.loads(proof["snapshot"]), digest("object", proof["snapshot"])
    need(commit["refs"][f"snapshot/{snapshot['name']}"] == identity, "the commit does not sign this snapshot")
    kind, value, bucket, depth = proof["kind"], proof["value"], proof["bucket"], snapshot["trie"]["depth"]
    key = (bytes.fromhex(value) if kind == "hash" else digest("trie key", f"{kind} {value}".encode()))[:16]
    index, root = int.from_bytes(key[:4], "big") >> (32 - depth), snapshot["trie"]["root"]
    need(included(digest("trie bucket", bucket), index, 1 << depth, proof["path"], root), "a wrong trie path")
    present = key in [bucket[start : start + 16] for start in range(0, len(bucket), 16)]
    need(key == proof["key"] and present is proof["present"], "the path does not show what the proof states")
    verdict = [f"{kind} {value} is {'PRESENT in' if present else 'ABSENT from'} {snapshot['name']} ({identity.hex()})"]
    need(kind in ("url", "domain") or (kind == "hash" and re.fullmatch("[0-9a-f]{64}", value)), "not in normal form")
    if kind != "hash" and not present:
        if not is_normal(kind, value, version := snapshot["trie"]["normalisation"]):
            need(version == 1 and not re.match(ADDRESS, value), "the value is not in normal form")
            verdict = [f"{value} is not a well-formed {kind}, so this proof shows nothing about any page"]
        elif kind == "url":
            verdict.append(f"so is each spelling that differs only in: {RULED_OUT[version]}; no other is ruled out")
    return [
        *verdict,
        f"{snapshot['without_url']} of its {snapshot['documents']} members have no URL",
        *check_lineage(proof, snapshot["roster"]),
    ]


def main(path: Path, trust: str) -> int:
    try:
        need(re.fullmatch("[0-9a-f]{32,64}", trust), "give at least 32 hex digits of the root key's fingerprint")
        lines = check_store(path, trust) if path.is_dir() else check_proof(path.read_bytes(), trust)
    except Exception as error:  # whatever goes wrong, nothing was shown
        print(f"FAILED: {error!a}")
        return 1
    print(*(line.encode("unicode_escape").decode() for line in lines), "OK", sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2].lower()) if len(sys.argv) == 3 else __doc__)
