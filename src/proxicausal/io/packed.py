"""Files that may be compressed."""

import lzma
import zipfile
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..errors import DataError
from .names import listing

ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
PACKED = (*ARROW_CODECS, ".xz", ".zip")


def unpacked_name(path: Path) -> str:
    """The name of the file inside, or the file's own if it is not compressed."""
    ending = path.suffix.lower()
    if ending != ".zip":
        return path.stem if ending in PACKED else path.name
    with zipfile.ZipFile(path) as archive:  # macOS adds a hidden file for each real one
        names = [name for name in archive.namelist() if not name.endswith("/") and Path(name).name[0] != "."]
    if len(names) != 1:
        raise DataError(f"The archive {str(path)!r} holds {listing(names) or 'nothing'}. It must hold one table alone.")
    return names[0]


def unpacked(path: Path) -> Any:
    """A stream of the bytes inside."""
    ending = path.suffix.lower()
    if ending == ".zip":
        with zipfile.ZipFile(path) as archive:
            return archive.open(unpacked_name(path))
    return lzma.open(path) if ending == ".xz" else pa.input_stream(path, compression=ARROW_CODECS.get(ending))
