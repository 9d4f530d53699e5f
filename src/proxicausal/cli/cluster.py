"""`--scheduler ADDRESS`: pass over the rows on a Dask cluster."""

import argparse
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from ..errors import DataError
from ..io.tables import OnCluster

# A scheduler that is running answers at once; Dask's own 30 seconds would look like a hang.
CONNECT_SECONDS = 10


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="Run on the Dask cluster at this address. Its workers must see a Parquet file at the same path.",
    )


@contextmanager
def connected(given: dict[str, Any]) -> Iterator[None]:
    """Take the option out of the parsed arguments. If it is set, connect, and mark the data to run there."""
    address = given.pop("scheduler", None)
    if address is None:
        yield
        return
    if given.get("data") is None:
        raise DataError("--scheduler needs a data file to work on.")
    try:
        import dask
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise DataError("--scheduler needs proxicausal installed with its [dask] extra.") from error
    given["data"] = OnCluster(given["data"])
    with dask.config.set(scheduler=None):  # a client that fails to connect leaves itself set as the scheduler
        try:
            client = Client(address, timeout=CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise DataError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from error
        with client:
            try:
                yield
            except (KilledWorker, CancelledError) as error:
                raise DataError(f"The cluster at {address!r} could not finish: {error}") from error
