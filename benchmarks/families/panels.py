from functools import partial

from proxicausal.datasets import worker_panel
from validation.pages import Figure

from ..case import Case, best_time, seconds

TITLE = "Fixed effects"
COVARIATES = 2


def simulate(rows, widen=1):
    return worker_panel(rows, covariates=COVARIATES * widen)


def pyfixest_absorbed(simulation):
    """With the two-way clusters that are the default here."""
    import pyfixest

    formula = f"y ~ a + {' + '.join(simulation.roles['covariates'])} | worker + firm + year | w ~ z"
    lean = {"lean": True, "copy_data": False, "store_data": False}
    return pyfixest.feols(formula, simulation.data, vcov={"CRV1": "worker + firm"}, **lean)


TWO_STAGE = Case(
    "2sls, three absorbed", simulate, keywords={"method": "2sls"}, peer_name="pyfixest", peer=pyfixest_absorbed
)
CASES = [TWO_STAGE, Case("g-formula, three absorbed", simulate)]


def figures():
    simulation = simulate(1_000_000)
    ours, theirs = (best_time(partial(call, simulation)) for call in (TWO_STAGE.fit, pyfixest_absorbed))
    measured = f"{theirs / ours:.1f}× ({seconds(ours)} against {seconds(theirs)})"
    yield Figure(f"`{TWO_STAGE.name}` beside pyfixest, 1,000,000 rows", measured, "3×", theirs >= 3 * ours)
