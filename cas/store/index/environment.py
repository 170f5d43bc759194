"""A process's handle on the index's LMDB file. It sizes the memory map, and keeps LMDB from reading a damaged file.

LMDB believes what it maps, so a bad page or a short file would kill the process. Its pages are therefore checked with
plain reads whenever the file has changed in any way other than by one of our writes.
"""

import os
import struct
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import lmdb
from lmdb.verify import VerifyError, verify

from cas.core.errors import DamagedError
from cas.store.segment import REBUILD

ROOM = 256 << 20  # the least address space that is mapped beyond the file's end
_DATA, _CHECKED = "data.mdb", "checked"  # the second holds the first's stamp from when it was last known to be sound
_HEADER = struct.Struct("=40xIH46xH")  # the page size, and the flags of the free list (8: integer keys) and main tree

map_lock = threading.RLock()  # held while a map is opened, replaced or read from
os.register_at_fork(before=map_lock.acquire, after_in_parent=map_lock.release, after_in_child=map_lock.release)


def damaged(why: object) -> DamagedError:
    return DamagedError(f"index/ is damaged ({why}): {REBUILD}")


class Environment:
    """Made by `open_environment`."""

    def __init__(self, folder: Path, room: int) -> None:
        self.folder, self._room = folder, room
        self.remaps = 0  # replacing the map ends every LMDB transaction of this process
        self.key_files: dict[tuple[Path, int], Any] = {}  # those that the last reader opened, for the next to share
        self.slice_file: Any = None  # the same
        self.is_private = False  # then its files have no names any more
        self._checked = b""
        with suppress(FileExistsError):
            folder.mkdir()
        self._file = os.open(folder / _DATA, os.O_RDWR | os.O_CREAT, 0o666)
        weakref.finalize(self, os.close, self._file)
        if self.file_size():
            self._check_if_changed()
        size = self._larger(self.file_size())
        self.handle: Any = lmdb.open(str(folder), map_size=size, metasync=False, mode=0o777, max_readers=1024)
        self.handle.reader_check()  # frees the slots of readers that ended without closing

    def file_size(self) -> int:
        return os.fstat(self._file).st_size

    def _stamp(self) -> bytes:
        status = os.fstat(self._file)
        return b"%d %d %d\n" % (status.st_ino, status.st_size, status.st_mtime_ns)

    def _note_sound(self, stamp: bytes) -> None:
        self._checked = stamp
        with suppress(OSError):  # without the note, the next process only checks again
            (self.folder / _CHECKED).write_bytes(stamp)

    def _check_if_changed(self) -> None:
        if (stamp := self._stamp()) != self._checked:
            with suppress(OSError), open(self.folder / _CHECKED, "rb") as note:
                self._checked = note.read(len(stamp))
            if stamp != self._checked:
                self.check_pages()

    def check_pages(self) -> None:
        """Check LMDB's own structure. A file that changes meanwhile has a writer, which has checked it already."""
        stamp = self._stamp()
        try:
            problems = verify(str(self.folder)) or self._flag_problems()  # type: ignore[no-untyped-call]
        except VerifyError as error:
            problems = [error]
        if not problems:
            self._note_sound(stamp)
        elif stamp == self._stamp():
            self._note_sound(b"")
            raise damaged(problems[0])

    def _flag_problems(self) -> list[object]:
        """Check the flags of the two trees in both header pages. `verify` passes some at which LMDB aborts."""
        page_size = _HEADER.unpack(os.pread(self._file, _HEADER.size, 0))[0]
        headers = (_HEADER.unpack(os.pread(self._file, _HEADER.size, start)) for start in (0, page_size))
        return ["a tree has flags that prov never sets" for _, free, main in headers if free & 0xFF != 8 or main]

    def _larger(self, size: int) -> int:
        return size + max(size // 2, self._room)

    def _grow(self) -> None:
        with map_lock:
            self.remaps += 1
            try:
                self.handle.set_mapsize(self._larger(max(self.file_size(), self.handle.info()["map_size"])))
            except lmdb.Error:  # out of address space, and the old map is gone
                self.close()
                raise

    def begin(self, *, write: bool = False) -> Any:
        with map_lock:
            self._check_if_changed()
            while True:
                try:
                    return self.handle.begin(write=write, buffers=True)
                except lmdb.MapResizedError:  # another process has written beyond our map
                    self._grow()

    def write(self, work: Callable[[Any], None]) -> None:
        """Do `work` in one LMDB transaction, and again in a larger map if it does not fit."""
        while True:
            try:
                with self.begin(write=True) as transaction:
                    work(transaction)
            except lmdb.MapFullError:
                self._note_sound(self._stamp())  # it may have written pages that nothing names
                self._grow()
            else:
                return self._note_sound(self._stamp())

    def close(self) -> None:
        self.handle.close()
        for identity in [identity for identity, each in _open.items() if each is self]:
            del _open[identity]


_open = weakref.WeakValueDictionary[tuple[int, int, int], Environment]()  # by process, device and inode
_recent = deque[Environment](maxlen=4)  # kept open: one that closed as another thread opened it would look damaged


def _identity(folder: Path) -> tuple[int, int, int]:
    status = os.stat(folder / _DATA)
    return os.getpid(), status.st_dev, status.st_ino


def open_environment(folder: Path, *, room: int = ROOM) -> Environment:
    """This process's one handle on the index in a folder, since LMDB allows no second."""
    with map_lock:
        if not (folder / _DATA).exists() or (environment := _open.get(_identity(folder))) is None:
            for identity, inherited in list(_open.items()):
                if identity[0] != os.getpid():  # a handle does not survive a fork
                    inherited.close()
            environment = Environment(folder, room)
            _open[_identity(folder)] = environment
            _recent.append(environment)
        environment.folder = folder  # `init` and `clone` rename the folder that they made it in
        return environment
