import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import proxicausal as pc
from proxicausal.datasets import linear_proxies
from proxicausal.warning_filters import filtered


def test_calls_from_threads_leave_no_filter_behind(tmp_path):
    simulation = linear_proxies(200)

    def work(i):
        fit = pc.proximal(simulation.data, **simulation.roles | {"covariates": ["bs(x1, df=4)", "I(x2 > 0):x1"]})
        if i % 4 == 0:
            fit.report(tmp_path / "report.html")

    work(0)  # libraries add filters of their own when first imported
    before, interval = list(warnings.filters), sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(16)))
    finally:
        sys.setswitchinterval(interval)
    assert warnings.filters == before


def test_a_librarys_overlapping_block_does_not_bring_a_filter_back():
    before, ours, theirs = list(warnings.filters), filtered("error", "ours"), warnings.catch_warnings()
    ours.__enter__()
    theirs.__enter__()
    with pytest.raises(UserWarning):
        warnings.warn("ours", stacklevel=1)
    ours.__exit__(None, None, None)
    theirs.__exit__(None, None, None)
    assert warnings.filters == before
