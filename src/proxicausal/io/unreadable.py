"""Why a file could not be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import DataError


@contextmanager
def reading(path: Path | None = None) -> Iterator[None]:
    """Name the file in whatever a reader raises; each library has its own exceptions for damage."""
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Exception as error:
        raise DataError(f"Cannot read {repr(str(path)) if path else 'the table'}: {error}") from error


@contextmanager
def needs_extra(extra: str, path: Path) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise DataError(f"Reading {path.name!r} needs proxicausal installed with its [{extra}] extra.") from error
