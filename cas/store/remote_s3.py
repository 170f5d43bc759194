"""A remote in an S3 bucket. Every write is conditional, and the lock is a lease that its holder keeps renewing."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from cas.core.errors import RefusedError, RemoteError, import_extra
from cas.store.files import unique_name
from cas.store.remote import CHUNK, RacedError, WritableRemote
from cas.store.s3_path import LARGEST_PUT

LEASE = 30.0  # seconds; a lock that a waiter sees unchanged for this long is taken over, so no two clocks must agree
_LOCK = "lock"
RACES = ("PreconditionFailed", "ConditionalRequestConflict")


def aws_session(library: str = "aiobotocore.session") -> Any:
    """With no credentials configured, boto would go on to ask the cloud's metadata address, which nobody named."""
    session = import_extra(library, "s3").get_session()
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
        session.get_component("credential_provider").remove("iam-role")
    return session


def unusable(url: str, cause: object) -> RemoteError:
    return RemoteError(
        f"cannot use {url}: {cause}. Check the bucket, AWS_PROFILE or AWS_ACCESS_KEY_ID, and"
        " AWS_ENDPOINT_URL; to use an EC2 instance's role, set AWS_EC2_METADATA_DISABLED=false"
    )


class S3Remote(WritableRemote):
    def __init__(self, bucket: str, prefix: str) -> None:
        self.url = f"s3://{bucket}/{prefix}".rstrip("/")
        self._bucket, self._prefix = bucket, f"{prefix}/" if prefix else ""
        self._renewed = 0.0
        s3fs = import_extra("s3fs", "s3")
        with self._translated():
            self._files = s3fs.S3FileSystem(session=aws_session(), skip_instance_cache=True)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        from aiohttp import ClientError
        from botocore.exceptions import BotoCoreError

        try:
            yield
        except (OSError, BotoCoreError, ClientError) as error:
            code = (getattr(error.__cause__, "response", None) or {}).get("Error", {}).get("Code")
            if code in RACES:
                raise RacedError(f"another writer changed {self.url} meanwhile: push again") from error
            if isinstance(error, FileNotFoundError) and code != "NoSuchBucket":
                raise
            raise unusable(self.url, error) from error

    def _call(self, method: str, **arguments: object) -> Any:
        with self._translated():
            return self._files.call_s3(method, Bucket=self._bucket, **arguments)

    def chunks(self, name: str, start: int = 0) -> Iterator[bytes]:
        from fsspec.asyn import sync

        part = {"Range": f"bytes={start}-" if start > 0 else f"bytes={start}"} if start else {}
        body = self._call("get_object", Key=self._prefix + name, **part)["Body"]
        try:
            with self._translated():
                while chunk := sync(self._files.loop, body.read, CHUNK):
                    yield chunk
        finally:
            self._files.loop.call_soon_threadsafe(body.close)

    def names(self, folder: str = "") -> list[str]:
        prefix = self._prefix + (f"{folder}/" if folder else "")
        found: list[str] = []
        following: dict[str, str] = {}
        while True:
            page = self._call("list_objects_v2", Prefix=prefix, Delimiter="/", **following)
            found += (each["Key"] for each in page.get("Contents", ()))
            found += (each["Prefix"] for each in page.get("CommonPrefixes", ()))
            if not page.get("IsTruncated"):
                return [key.removeprefix(prefix).rstrip("/") for key in found if key != prefix]
            following = {"ContinuationToken": page["NextContinuationToken"]}

    def version(self, name: str) -> str | None:
        try:
            return str(self._call("head_object", Key=self._prefix + name)["ETag"])
        except FileNotFoundError:
            return None

    def _put(self, name: str, body: bytes | BinaryIO, version: str | None) -> str:
        condition = {"IfNoneMatch": "*"} if version is None else {"IfMatch": version}
        try:
            return str(self._call("put_object", Key=self._prefix + name, Body=body, **condition)["ETag"])
        except FileNotFoundError as error:
            raise RacedError(f"another writer deleted {self.url}/{name} meanwhile: push again") from error

    def put(self, name: str, source: Path, version: str | None) -> None:
        size = source.stat().st_size
        if size > LARGEST_PUT:
            raise RefusedError(f"{name} is past the 5 GiB that S3 takes in one write: push to a path instead")
        self._require_lease()
        with source.open("rb") as file:
            self._put(name, file if size > CHUNK else file.read(), version)

    def delete(self, name: str) -> None:
        self._require_lease()
        self._call("delete_object", Key=self._prefix + name)

    def _require_lease(self) -> None:
        if time.time() - self._renewed > LEASE / 2:  # wall time, since the monotonic clock stops while a laptop sleeps
            raise RacedError(f"the lock on {self.url} could not be renewed: push again")

    def _claim(self, version: str | None) -> str:
        asked = time.time()
        version = self._put(_LOCK, unique_name().encode(), version)
        self._renewed = asked
        return version

    def _acquire(self) -> str:
        watched, since = None, time.monotonic()
        while True:
            if (version := self.version(_LOCK)) != watched:
                watched, since = version, time.monotonic()
            if version is None or time.monotonic() - since > LEASE:
                with suppress(RacedError):
                    return self._claim(version)
            time.sleep(LEASE / 100)

    @contextmanager
    def locked(self) -> Iterator[None]:
        version, done = self._acquire(), threading.Event()

        def renew() -> None:
            nonlocal version
            while not done.wait(LEASE / 8):
                with suppress(RemoteError):  # writes stop by themselves once the lease is old
                    version = self._claim(version)

        renewer = threading.Thread(target=renew, daemon=True)
        try:
            with suppress(RacedError):
                self._claim(None)
                raise RefusedError(f"the server of {self.url} ignores conditional writes, so a push could lose another")
            renewer.start()
            yield
        finally:
            done.set()
            if renewer.is_alive():
                renewer.join()
            with suppress(RemoteError):  # it lapses
                self.delete(_LOCK)
