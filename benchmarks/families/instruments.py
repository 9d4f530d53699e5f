import time
from functools import partial

from proxicausal.datasets import instrumented_dose
from validation.pages import Figure

from ..baselines.instruments import dense_kiv
from ..case import Case, best_time, seconds

TITLE = "Instruments"
COVARIATES = 2
DENSE = "dense KIV, 50 penalties a stage"


def simulate(rows, widen=1, errors="normal"):
    """The published designs have no covariates, so only the wide table has any."""
    return instrumented_dose(rows, shape="sine", errors=errors, covariates=COVARIATES * (widen - 1))


def simulate_line(rows, widen=1):
    return instrumented_dose(rows, shape="linear", covariates=COVARIATES * widen)


def averaged(simulation):
    return simulation.data.filter(like="dose").mean(axis=1)


def dense(simulation):
    """Covariates join both the treatment and the instruments, as the authors have it."""
    data, covariates = simulation.data, simulation.roles["covariates"]
    return dense_kiv(data["y"], data[covariates].assign(dose=averaged(simulation)), data[["z", *covariates]])


def pyfixest_2sls(simulation):
    import pyfixest

    formula = f"y ~ {' + '.join(simulation.roles['covariates'])} | dose ~ z"
    data = simulation.data.assign(dose=averaged(simulation))
    return pyfixest.feols(formula, data, vcov="hetero", lean=True, copy_data=False, store_data=False)


MEKIV = Case("mekiv", simulate, "instrumental", peer_name=DENSE, peer=dense, peer_rows=1000)
KIV = Case("kiv", partial(simulate, errors=None), "instrumental", peer_name=DENSE, peer=dense, peer_rows=1000)
TWO_STAGE = Case("instrumental 2sls", simulate_line, "instrumental", {"method": "2sls"}, "pyfixest", pyfixest_2sls)
CASES = [MEKIV, KIV, TWO_STAGE]


def figures():
    simulation = instrumented_dose(2000)
    started = time.perf_counter()
    dense(simulation)
    theirs, ours = time.perf_counter() - started, best_time(partial(MEKIV.fit, simulation))
    measured = f"{theirs / ours:.0f}× ({seconds(ours)} against {seconds(theirs)})"
    yield Figure(f"MEKIV with its bands beside {DENSE}, 2,000 rows", measured, "20×", theirs >= 20 * ours)
    small, large = (best_time(partial(MEKIV.fit, instrumented_dose(rows))) for rows in (20_000, 200_000))
    measured = f"{large / small:.1f}× ({seconds(large)} against {seconds(small)})"
    yield Figure("MEKIV at 200,000 rows, over 20,000", measured, "under 13×", large < 13 * small)
