"""Dask frames, on the local schedulers and on a cluster of worker processes."""

import json
import os
import sys
from dataclasses import replace

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream

import proxicausal as pc
from benchmarks.measure import command_line
from proxicausal.cli import main
from proxicausal.data import Role, prepare
from tests.data.tables import ROLES, assert_same, awkward_registry, fit, read, write_parts
from validation.pages import families

DATA = awkward_registry()
CASES = [case for family in families("benchmarks").values() for case in family.CASES]
KEYWORDS = {"method": "g-formula", "cluster": "clinic", "weights": "weight"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    folder = tmp_path_factory.mktemp("workers")
    with LocalCluster(n_workers=2, threads_per_worker=1, local_directory=folder, **options) as started:
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
def test_the_local_schedulers_give_the_answer_in_memory(scheduler):
    with dask.config.set(scheduler=scheduler):
        assert_same(fit(dd.from_pandas(DATA, npartitions=20), **KEYWORDS), fit(DATA, **KEYWORDS))


def test_rows_keep_their_numbers_across_empty_partitions():
    frame = dd.from_pandas(DATA, npartitions=6)
    samples = [prepare(data[data.a == 1], {"x": Role("x1")}).sample(50) for data in (frame, DATA)]
    np.testing.assert_equal(*[(sample.row_numbers, sample.column("x1")) for sample in samples])
    with pytest.raises(pc.DataError, match="0 usable rows"):
        fit(frame[frame.a == 2])


def test_one_partition_settles_the_spelling_of_another():
    frame = dd.from_pandas(pd.DataFrame({"x": ["01/02/1970", "01/13/1970"]}), npartitions=2)
    assert read(frame, reading="number") == [1, 12]


def test_a_table_that_changes_between_passes_is_refused():
    sizes = iter(range(100, 200))
    frame = dd.from_map(lambda _: DATA.head(next(sizes)), [0], meta=DATA.head(0))
    with pytest.raises(pc.DataError, match="same each time"):
        fit(frame)


def test_an_unreadable_partition_fails_the_fit_by_name(tmp_path):
    frame = dd.read_parquet(write_parts(DATA, tmp_path / "parts", 4))
    (tmp_path / "parts" / "part-2.parquet").write_bytes(b"PAR1 cut short")
    with pytest.raises(pc.DataError, match=r"part-2\.parquet"):
        fit(frame)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.function}-{case.name}")
def test_every_method_runs_on_a_cluster(case, client, monkeypatch):
    simulation = case.simulate(2000, 1)
    expected = case.fit(simulation)
    monkeypatch.setattr("proxicausal.data.rows.CACHED_CELLS", 0)
    assert_same(case.fit(replace(simulation, data=dd.from_pandas(simulation.data, npartitions=2))), expected, 1e-6)


@pytest.mark.parametrize(("scheduler", "bar"), [("threads", "Completed"), ("distributed", "Passing over the rows")])
def test_a_terminal_shows_progress(scheduler, bar, client, capsys, monkeypatch):
    for module in ("progress", "io.partitions"):
        monkeypatch.setattr(f"proxicausal.{module}.QUIET_SECONDS", -1)
    monkeypatch.setenv("TERM", "xterm")
    frame = dd.from_pandas(DATA, npartitions=2)
    with dask.config.set(scheduler=scheduler):
        read(frame, "y")
        assert not capsys.readouterr().err
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
        read(frame, "y")
    assert bar in capsys.readouterr().err


def test_only_summaries_travel(client, tmp_path, monkeypatch):
    monkeypatch.setattr("proxicausal.data.rows.CACHED_CELLS", 0)
    keywords = {**KEYWORDS, "covariates": ["bs(cost, df=4)", "town"]}
    frame = dd.read_parquet(write_parts(DATA, tmp_path / "parts", 2))
    assert_same(fit(frame, **keywords), fit(DATA, **keywords))

    def largest_summary(rows):
        study = pc.datasets.linear_proxies(rows)
        with get_task_stream(client) as stream:
            pc.proximal(dd.from_pandas(study.data, npartitions=2), **study.roles, method="2sls")
        return max(task["nbytes"] for task in stream.data if "use_part" in str(task["key"]))

    # Histograms have a fixed size, which is more than that of a short column.
    assert largest_summary(200_000) <= largest_summary(2000) < 100_000 * 8 / 2


@pytest.mark.parametrize("name", ["parts", "table.csv"])
def test_the_command_line_takes_a_scheduler(name, client, tmp_path, capsys):
    write_parts(DATA, tmp_path / "parts", 3)
    DATA.to_csv(tmp_path / "table.csv")
    words = command_line("proximal", tmp_path / name, {**ROLES, **KEYWORDS})
    with get_task_stream(client) as stream:
        assert main([*words, "--json", "--scheduler", client.scheduler.address]) == 0
    effect = json.loads(capsys.readouterr().out)["effects"][0]
    assert effect["estimate"] == pytest.approx(fit(DATA, **KEYWORDS).tidy().estimate[0], rel=1e-8)
    assert any("use_part" in str(task["key"]) for task in stream.data)


def test_a_worker_names_the_part_that_it_cannot_read(cluster, tmp_path, capsys):
    part = write_parts(DATA, tmp_path / "parts", 3) / "part-2.parquet"
    part.write_bytes(b"PAR1" + bytes(6000) + part.read_bytes()[6004:])
    assert main([*command_line("proximal", part.parent, ROLES), "--scheduler", cluster.scheduler_address]) == 2
    assert "part-2.parquet" in capsys.readouterr().err


def test_an_address_that_is_none_is_one_message(capsys):
    assert main([*command_line("proximal", "table.csv", ROLES), "--scheduler", "nonsense://"]) == 2
    assert "Cannot reach a Dask scheduler" in capsys.readouterr().err
    assert dask.config.get("scheduler", None) is None


def test_a_worker_lost_in_the_middle_of_a_fit_costs_no_rows(client, tmp_path, monkeypatch):
    monkeypatch.setattr("proxicausal.data.rows.CACHED_CELLS", 0)
    log, parts = tmp_path / "reads", [DATA.iloc[start : start + 750] for start in range(0, len(DATA), 750)]

    def load(i):
        """The worker that reads the last partition for the third time ends on the spot."""
        if i == 3:
            with log.open("a") as file:
                file.write(f"{os.getpid()}\n")
            if len(log.read_text().split()) == 3:
                os._exit(1)
        return parts[i]

    assert_same(fit(dd.from_map(load, range(4), meta=DATA.head(0)), **KEYWORDS), fit(DATA, **KEYWORDS))
    readers = log.read_text().split()
    assert readers[3] != readers[2]
