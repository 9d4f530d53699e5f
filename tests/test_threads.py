import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import proxicausal as pc
from proxicausal.data import Role, prepare
from proxicausal.data import rows as engine
from proxicausal.threads import allowed_threads, blas_threads


def threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_a_call_takes_one_thread_and_a_wide_pass_those_that_were_allowed():
    with threadpool_limits(2, "blas"):
        allowed = threads()
        with blas_threads():
            assert threads() == {1}
            with blas_threads(wide=True):
                assert threads() == allowed
            assert threads() == {1}
        assert threads() == allowed


def test_the_limit_is_lifted_after_overlapping_calls_and_after_an_error():
    study = pc.datasets.linear_proxies(500)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        allowed = threads()
        list(pool.map(lambda _: pc.proximal(study.data, **study.roles), range(8)))
        with pytest.raises(pc.DataError):
            pc.proximal(study.data.head(3), **study.roles)
        assert threads() == allowed


@pytest.mark.parametrize("cached", [True, False])
def test_a_pass_that_is_shared_among_threads_reads_each_row_once_and_gives_the_same_bits(monkeypatch, cached):
    monkeypatch.setattr(engine, "THREADED_CELLS", 0)
    monkeypatch.setattr(engine, "CACHED_CELLS", engine.CACHED_CELLS * cached)
    values = np.random.default_rng(0).normal(size=40_000)
    rows = prepare({"x": values}, {"v": Role(["x"])})

    def summarise(block):
        return block.values("v").sum(), block.row_numbers.tolist(), [(threading.get_ident(), np.geterr()["over"])]

    found = []
    for allowed in (1, 2):
        monkeypatch.setattr(engine, "allowed_threads", lambda allowed=allowed: allowed)
        with np.errstate(over="raise"):
            found.append(rows.reduce(summarise, 256))
    assert found[0][0] == found[1][0] == pytest.approx(values.sum())
    assert found[1][1] == list(range(len(values)))
    assert set(found[0][2]) == {(threading.get_ident(), "raise")}
    assert all(thread != threading.get_ident() and setting == "raise" for thread, setting in found[1][2])


def test_the_threads_of_a_pass_follow_the_setting_that_a_call_replaced():
    for limit in (1, 2):
        with threadpool_limits(limit, "blas"):
            allowed = min(threads())
            with blas_threads():
                assert allowed_threads() == allowed
