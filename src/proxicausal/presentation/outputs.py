"""Every file that is written: never over an input, and whole or not at all."""

import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import DataError

PAGE_ENDINGS = (".html", ".htm", ".xhtml")
PAGE_START = b"<!doctype html"


@dataclass(frozen=True)
class Output:
    """A place that may be written.

    Attributes:
        what: "report" or "plot".
        name: The path as the user gave it.
        path: Where its symbolic links lead.
    """

    what: str
    name: str
    path: Path

    @classmethod
    def checked(cls, what: str, given: str | os.PathLike[str], inputs: Iterable[Path]) -> "Output":
        """Refuse a path that cannot be written, or that is an input or lies within one, under any name."""
        name = os.fspath(given)
        with _writing(what, name):
            path = Path(os.path.realpath(os.path.expanduser(name)))
            if not os.path.basename(name) or (os.path.lexists(path) and not path.is_file()):
                raise ValueError("name a file")
            if not path.parent.is_dir():
                raise ValueError(f"there is no folder {str(path.parent)!r}")
            reached = {identity(each) for each in (path, *path.parents)}
            for source in inputs:
                if not reached.isdisjoint(map(identity, _contents(source))):
                    harm = "be among" if source.is_dir() else "overwrite"
                    raise ValueError(f"it would {harm} the data in {str(source)!r}. Name another place")
            # A table in memory does not say which file it came from, and a report may have any ending.
            if what == "report" and path.exists() and not _is_page_or_empty(path):
                raise ValueError("it would overwrite a file that is not a web page. Name another place")
            if not all(os.access(each, os.W_OK) for each in (path, path.parent) if each.exists()):
                raise ValueError("the file or its folder is read-only")
        return cls(what, name, path)

    def write(self, content: bytes) -> None:
        """A finished draft takes the place of any older file, with that file's owner and mode."""
        draft = self.path.with_name(f".{secrets.token_hex(8)}.draft")
        with _writing(self.what, self.name):
            old = self.path.stat() if self.path.exists() else None
            draft.touch(0o600 if old else 0o666, exist_ok=False)
            try:
                with draft.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                if old:
                    with suppress(AttributeError, OSError):  # Windows has no owners, and only root may give files away
                        os.chown(draft, -1, old.st_gid)
                        os.chown(draft, old.st_uid, -1)
                    draft.chmod(stat.S_IMODE(old.st_mode))
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)


def identity(file: Path | int) -> object:
    """What every name of one file shares. A file that is absent, or on a drive without inodes, has only its name."""
    with suppress(OSError):
        status = os.stat(file)
        if status.st_ino:
            return status.st_dev, status.st_ino
    return file


def _is_page_or_empty(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() in PAGE_ENDINGS or file.read(len(PAGE_START)).lower() in (b"", PAGE_START)


def _contents(source: Path) -> Iterator[Path]:
    yield source
    for folder, folders, files in os.walk(source, followlinks=True):
        yield from (Path(folder, name) for name in folders + files)


@contextmanager
def _writing(what: str, name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot write the {what} to {name!r}: {getattr(error, 'strerror', None) or error}.") from error
