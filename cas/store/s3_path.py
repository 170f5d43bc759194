"""An object or prefix in S3, with those of `Path`'s methods that packs, scratch files and shards need.

It holds no credentials, so it can go to a worker, which uses its own. It is no `os.PathLike`, so that code which needs
a disk fails on it. An object is written in one request: a killed writer leaves no parts that an erasure would miss.
"""

import errno
import io
import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, BinaryIO, NamedTuple, cast

from cas.core.errors import InputError, RefusedError, ReplacedError

LARGEST_PUT = 5 << 30
_FIRST_READ, _LARGEST_READ = 256 << 10, 16 << 20
_SETTINGS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_CONFIG_FILE")
_WINDOWS = 4  # a segment's bodies, records and ids are read in step, from three places


class Status(NamedTuple):
    st_size: int


@cache
def _client(_process: int, _settings: tuple[str | None, ...]) -> Any:
    """One for each process, since connections do not survive a fork. It starts no thread, so forking stays safe."""
    from cas.store.remote_s3 import aws_session

    session = aws_session("botocore.session")
    session.register_component("data_loader", _descriptions())
    return session.create_client("s3")


@cache
def _descriptions() -> Any:
    """Reading botocore's description of S3 is most of a client's cost, so forked workers inherit it."""
    from botocore.loaders import create_loader

    return create_loader()


class S3Path:
    def __init__(self, bucket: str, key: str) -> None:
        self.bucket, self.key = bucket, key

    @classmethod
    def parse(cls, url: str) -> "S3Path":
        found = re.fullmatch(r"s3://([\w.-]+)((?:/[^/?#]+)*)/?", url) if len(url) < 900 else None
        if not found or not url.isprintable() or {".", ".."} & set(url.split("/")):
            raise InputError("write s3://bucket/prefix, with credentials in the AWS configuration or environment")
        return cls(found[1], found[2][1:])

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".rstrip("/")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, S3Path) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(self.bucket, self._prefix + name)

    @property
    def _prefix(self) -> str:
        return self.key and f"{self.key}/"

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    def with_suffix(self, suffix: str) -> "S3Path":
        return S3Path(self.bucket, os.path.splitext(self.key)[0] + suffix)

    @contextmanager
    def _errors(self) -> Iterator[Any]:
        from cas.store.remote_s3 import RACES, unusable

        try:
            yield _client(os.getpid(), tuple(map(os.environ.get, _SETTINGS)))
        except Exception as error:  # botocore and urllib3 each have their own family of errors
            if not type(error).__module__.startswith(("botocore", "urllib3")):
                raise
            code = (getattr(error, "response", None) or {}).get("Error", {}).get("Code")
            if code in ("NoSuchKey", "404"):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self)) from None
            if code in RACES:
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(self)) from None
            if code == "InvalidRange":
                raise EOFError(str(self)) from None
            raise unusable(str(self), error) from None

    def _call(self, method: str, **arguments: object) -> Any:
        with self._errors() as client:
            answer = getattr(client, method)(Bucket=self.bucket, **arguments)
            return answer | {"Body": answer["Body"].read()} if "Body" in answer else answer

    def get(self, **conditions: str) -> Any:
        return self._call("get_object", Key=self.key, **conditions)

    def put(self, body: bytes | BinaryIO, **conditions: str) -> Any:
        """FileExistsError if a condition fails."""
        if not isinstance(body, bytes):
            if body.seek(0, os.SEEK_END) > LARGEST_PUT:
                raise RefusedError(
                    f"{self} would be past the 5 GiB that S3 takes in one write: add so large a file with --in-place,"
                    " or export with a smaller --shard-size"
                )
            body.seek(0)
        return self._call("put_object", Key=self.key, Body=body, **conditions)

    def read_bytes(self) -> bytes:
        return cast(bytes, self.get()["Body"])

    def write_bytes(self, data: bytes) -> None:
        self.put(data)

    def open(self, mode: str, buffering: int = 1 << 18) -> BinaryIO:
        if mode == "rb":
            return io.BufferedReader(Download(self), buffering)
        return Upload(self, buffering)

    def stat(self) -> Status:
        return Status(self._call("head_object", Key=self.key)["ContentLength"])

    def is_file(self) -> bool:
        try:
            self.stat()
        except FileNotFoundError:
            return False
        return True

    def mkdir(self, *, parents: bool = False, exist_ok: bool = False) -> None:
        """A prefix needs no making."""

    def unlink(self, missing_ok: bool = True) -> None:
        self._call("delete_object", Key=self.key)

    def copy_from(self, source: "S3Path") -> None:
        """The server copies, so no body passes through here."""
        self._call("copy_object", Key=self.key, CopySource={"Bucket": source.bucket, "Key": source.key})

    def _pages(self, **options: str) -> Iterator[Any]:
        while True:
            yield (page := self._call("list_objects_v2", Prefix=self._prefix, **options))
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def iterdir(self) -> Iterator["S3Path"]:
        for page in self._pages(Delimiter="/"):
            keys = [each["Key"] for each in page.get("Contents", ())]
            keys += (each["Prefix"] for each in page.get("CommonPrefixes", ()))
            yield from (S3Path(self.bucket, key.rstrip("/")) for key in keys if key != self._prefix)

    def names_below(self) -> Iterator[str]:
        """Objects at any depth. With `iterdir`, some servers go on listing a prefix that holds none."""
        keys = (each["Key"] for page in self._pages() for each in page.get("Contents", ()))
        return (key.removeprefix(self._prefix) for key in keys if not key.endswith("/"))

    def remove_tree(self) -> None:
        from cas.store.remote_s3 import unusable

        for page in self._pages():
            if keys := [{"Key": each["Key"]} for each in page.get("Contents", ())]:
                for failure in self._call("delete_objects", Delete={"Objects": keys, "Quiet": True}).get("Errors", ()):
                    raise unusable(str(self), f"cannot delete {failure['Key']} ({failure['Code']})")


class Upload(io.BufferedRandom):
    """Gathers an object in a nameless local file. It is sent by `send`, or when its `with` block succeeds."""

    def __init__(self, path: S3Path, buffering: int) -> None:
        from tempfile import TemporaryFile

        super().__init__(TemporaryFile(buffering=0), buffering)  # noqa: SIM115
        self._path, self._sent = path, -1

    def send(self) -> None:
        if (size := self.seek(0, os.SEEK_END)) != self._sent:
            self._path.put(self)
            self._sent = size

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            if kind is None:
                self.send()
        finally:
            self.close()


class Download(io.RawIOBase):
    """One version of an object. Each request that follows on from an earlier one asks for four times as much."""

    def __init__(self, path: S3Path) -> None:
        self._path, self._at, self.size = path, 0, 0
        self._windows: deque[tuple[int, bytes]] = deque(maxlen=_WINDOWS)
        try:
            tail = path.get(Range=f"bytes=-{_FIRST_READ}")  # it has the size too, and a segment's table
        except EOFError:  # the object is empty
            return
        self.size = int(tail["ContentRange"].rpartition("/")[2]) if tail.get("ContentRange") else len(tail["Body"])
        self._version = tail["ETag"]
        self._windows.append((self.size - len(tail["Body"]), tail["Body"]))

    def pread(self, length: int, start: int) -> bytes:
        if (length := min(length, self.size - start)) <= 0:
            return b""
        ahead, passed = _FIRST_READ, None
        for index, (first, data) in enumerate(self._windows):
            if first <= start and start + length <= first + len(data):
                if index:
                    del self._windows[index]
                    self._windows.appendleft((first, data))
                return data[start - first : start - first + length]
            if first <= start <= first + 2 * len(data) and passed is None:
                ahead, passed = min(4 * len(data), _LARGEST_READ), index
        end = min(start + max(length, ahead), self.size)
        try:
            data = self._path.get(Range=f"bytes={start}-{end - 1}", IfMatch=self._version)["Body"]
        except (FileExistsError, FileNotFoundError, EOFError):
            raise ReplacedError(f"{self._path} was replaced while it was read, as by an erasure: try again") from None
        if passed is not None:
            del self._windows[passed]
        self._windows.appendleft((start, data))
        return bytes(data[:length])

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.pread(len(buffer), self._at)
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def close(self) -> None:
        self._windows.clear()
        super().close()
