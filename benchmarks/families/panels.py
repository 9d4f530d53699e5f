from proxicausal.datasets import worker_panel

from ..case import Case, race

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
    yield race(TWO_STAGE, 1_000_000, "pyfixest", 3)
