from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import proxicausal as pc
from proxicausal.threads import blas_threads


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
