"""What a user keeps outside any store: private keys, trusted roots, and the last head seen of each store."""

import getpass
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cas.core.commits import Authority, has_role
from cas.core.encoding import blob_id
from cas.core.errors import InputError, RefusedError
from cas.core.ids import CommitId
from cas.core.signing import fingerprint
from cas.store.storage.disk import replace_file

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

SHORTEST_FINGERPRINT = 32  # hex digits; a shorter prefix could be forged
_LONGEST_PASSPHRASE = 1023  # OpenSSL's limit

_opened: dict[bytes, bytes] = {}  # passphrases that were typed or passed, by the key file's content


def home() -> Path:
    if chosen := os.environ.get("PROV_HOME"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "prov"


def _write(folder: str, name: str, data: bytes) -> None:
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    (home() / folder).mkdir(mode=0o700, exist_ok=True)
    replace_file(home() / folder / name, data, mode=0o600)


def key_path(key: str) -> Path:
    return home() / "keys" / f"{key}.pem"


def _passphrase() -> bytes | None:
    return os.fsencode(os.environ.get("PROV_PASSPHRASE", "")) or None


def _ask_passphrase(key: str) -> bytes | None:
    if not (sys.stdin and sys.stdin.isatty()):
        return None
    return os.fsencode(getpass.getpass(f"Passphrase of key {key[:12]}: "))


def save_key(key: "Ed25519PrivateKey", passphrase: bytes | None) -> str:
    from cryptography.hazmat.primitives import serialization as formats

    if passphrase and len(passphrase) > _LONGEST_PASSPHRASE:
        raise InputError(f"the passphrase is past the limit of {_LONGEST_PASSPHRASE} bytes: choose a shorter one")
    encryption = formats.BestAvailableEncryption(passphrase) if passphrase else formats.NoEncryption()
    name = fingerprint(key.public_key().public_bytes_raw())
    pem = key.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.PKCS8, encryption)
    _write("keys", key_path(name).name, pem)
    if passphrase and passphrase != _passphrase():
        _opened[pem] = passphrase
    return name


def create_key(passphrase: str | None = None) -> "Ed25519PrivateKey":
    """Make and keep a key, encrypted if a passphrase is given or PROV_PASSPHRASE is set."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.generate()
    save_key(key, _passphrase() if passphrase is None else os.fsencode(passphrase))
    return key


def held_keys() -> list[str]:
    return sorted(path.stem for path in (home() / "keys").glob("*.pem"))


def is_encrypted(key: str) -> bool:
    return b"ENCRYPTED" in key_path(key).read_bytes()


def typed_passphrase(key: str) -> str | None:
    typed = _opened.get(key_path(key).read_bytes())
    return None if typed is None else os.fsdecode(typed)


def load_key(key: str) -> "Ed25519PrivateKey":
    """The passphrase comes from PROV_PASSPHRASE or, on a terminal, is asked for once in a process."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    pem, encrypted = key_path(key).read_bytes(), is_encrypted(key)
    passphrase = (_opened.get(pem) or _passphrase() or _ask_passphrase(key)) if encrypted else None
    try:
        private = load_pem_private_key(pem, passphrase)
    except (TypeError, ValueError) as error:
        remedy = "set PROV_PASSPHRASE to its passphrase" if encrypted else "restore it from a backup"
        cause = "the passphrase is wrong; " if passphrase else ""
        raise RefusedError(f"cannot open the key {key_path(key)}: {cause}{remedy}") from error
    if not isinstance(private, Ed25519PrivateKey) or fingerprint(private.public_key().public_bytes_raw()) != key:
        raise RefusedError(f"{key_path(key)} is not the Ed25519 key that its name says: restore it from a backup")
    if passphrase and passphrase != _passphrase():
        _opened[pem] = passphrase
    return private


def choose_signer(authority: Authority, role: str) -> str:
    """The fingerprint of the least powerful key here that holds a role; PROV_KEY narrows the choice."""
    wanted = os.environ.get("PROV_KEY", "")
    by_power = sorted(authority.keys.items(), key=lambda item: ("root" in item[1]["roles"], len(item[1]["roles"])))
    for key, entry in by_power:
        if key.startswith(wanted) and has_role(entry, role) and key_path(key).exists():
            return key
    narrowed = f" that starts with {wanted} (PROV_KEY)" if wanted else ""
    raise RefusedError(
        f"{home() / 'keys'} holds no key{narrowed} with the {role} role in this store:"
        " set PROV_HOME to the folder that does,"
        " or run `prov key new` and have the root key's holder run `prov key add`"
    )


def parse_fingerprint(text: str) -> str:
    text = text.strip().lower()
    if not SHORTEST_FINGERPRINT <= len(text) <= 64 or text.strip("0123456789abcdef"):
        raise InputError(f"{text!r} is not a fingerprint: give at least its first {SHORTEST_FINGERPRINT} hex digits")
    return text


def trust(root: str) -> None:
    _write("trusted", parse_fingerprint(root), b"")


def is_trusted(authority: Authority, only: str | None = None) -> bool:
    """Whether a root key of this history is the one given or, with none given, one that the user trusts."""
    folder = home() / "trusted"
    trusted = [parse_fingerprint(only)] if only is not None else os.listdir(folder) if folder.is_dir() else []
    return any(root.startswith(key) for root in authority.roots for key in trusted if len(key) >= SHORTEST_FINGERPRINT)


def allow_in_place(store: bytes) -> None:
    _write("in-place", blob_id(store).hex(), b"")


def is_allowed_in_place(store: bytes) -> bool:
    return os.path.exists(home() / "in-place" / blob_id(store).hex())


def allow_step(name: str) -> None:
    if not is_step_allowed(name):
        _write("steps", blob_id(name.encode()).hex(), b"")


def is_step_allowed(name: str) -> bool:
    return os.path.exists(home() / "steps" / blob_id(name.encode()).hex())


def allow_packs(store: bytes, url: str) -> None:
    _write("packs", blob_id(blob_id(store) + url.encode()).hex(), b"")


def are_packs_allowed(store: bytes, url: str) -> bool:
    return os.path.exists(home() / "packs" / blob_id(blob_id(store) + url.encode()).hex())


def _seen_name(location: str) -> str:
    return blob_id(os.fsencode(location)).hex()


def last_seen(location: str) -> CommitId | None:
    """The last head seen at a path or URL. Each location has its own, since clones of one store rightly differ."""
    try:
        return CommitId((home() / "seen" / _seen_name(location)).read_bytes())
    except OSError:
        return None


def remember(location: str, head: bytes) -> None:
    with suppress(OSError):  # a reader with no writable home can still read
        _write("seen", _seen_name(location), head)


def last_verified(location: str) -> bytes:
    """What `verify` noted of a store. A note that this user could not have withdrawn does not count."""
    path = home() / "verified" / _seen_name(location)
    with suppress(OSError):
        return path.read_bytes() if os.access(path.parent, os.W_OK) else b""
    return b""


def note_verified(location: str, note: bytes) -> None:
    """An empty note withdraws the last one, which works on a full disk too."""
    with suppress(OSError):
        if note:
            _write("verified", _seen_name(location), note)
        else:
            (home() / "verified" / _seen_name(location)).unlink()
