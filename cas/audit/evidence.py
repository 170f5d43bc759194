"""Checks a file that someone was handed, whether it is a proof, a checkpoint or a receipt."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from cas.audit.checkpoints import check_since
from cas.audit.proofs import verify_proof
from cas.core.encoding import Object
from cas.core.errors import DamagedError, InputError, RefusedError
from cas.core.proofs import CHECKPOINT, PROOF
from cas.store import user_config
from cas.store.view import View
from cas.takedown.checking import signed_inside, verify_receipt


@dataclass
class Checked:
    kind: str  # proof, checkpoint or receipt
    ok: bool
    key: str  # the root that it was held against
    states: Object = field(default_factory=dict)  # empty unless it is `ok`
    problems: list[str] = field(default_factory=list)


def check_evidence(view: View, data: bytes, trust: str | None = None) -> Checked:
    """By default the signature must be under this store's root key. A checkpoint is also held against its history."""
    key = trust or view.authority.roots[-1]
    user_config.parse_fingerprint(key)
    if data[:1] in (b"\xd2", b"\x84") or signed_inside(data):  # COSE_Sign1, with or without its tag, or its page
        try:
            return Checked("receipt", True, key, verify_receipt(data, key))
        except (DamagedError, RefusedError) as error:
            return Checked("receipt", False, key, problems=[str(error)])
    with TemporaryDirectory() as folder:
        (path := Path(folder) / "file").write_bytes(data)
        if PROOF.encode() in data:
            proven = verify_proof(path, trust=key)
            kind, states, problems = "proof", vars(proven), proven.problems
        elif CHECKPOINT.encode() in data:
            kept, problems = check_since(view.folder, view.head, path)
            kind, states = "checkpoint", vars(kept) if kept else {}
            if not any(root.startswith(key.lower()) for root in view.authority.roots):
                problems.append("this store is not under the root key that you gave")
        else:
            raise InputError(
                "that is not a proof, a checkpoint or a signed receipt or reply: choose its .html, .cbor or .cose file"
            )
    problems = [each.replace(f"{path}: ", "").replace(f" {path}", "") for each in problems]
    return Checked(kind, not problems, key, {} if problems else states, problems)
