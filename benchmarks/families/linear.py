from proxicausal.datasets import linear_proxies
from validation.pages import Figure

from ..case import Case, race, seconds
from ..measure import run_python

TITLE = "The linear bridge"
COVARIATES = 20
LEAN = {"vcov": "hetero", "lean": True, "copy_data": False, "store_data": False}


def simulate(rows, widen=1):
    return linear_proxies(rows, covariates=COVARIATES * widen)


def pyfixest_2sls(simulation):
    import pyfixest

    return pyfixest.feols(f"y ~ a + {' + '.join(simulation.roles['covariates'])} | w1 ~ z1", simulation.data, **LEAN)


def linearmodels_interacted(simulation):
    """pyfixest takes one endogenous column, and the interacted bridge has two."""
    from linearmodels import IV2SLS

    data = simulation.data.assign(one=1.0)

    def with_products(columns):
        return data[columns].join(data[columns].mul(data["a"], axis=0), rsuffix=":a")

    exogenous = with_products(["one", *simulation.roles["covariates"]])
    return IV2SLS(data["y"], exogenous, with_products(["w1"]), with_products(["z1"])).fit(cov_type="robust")


def pyfixest_by_arm(simulation):
    """With a binary treatment the interacted bridge is one fit in each arm, which pyfixest can do."""
    import pyfixest

    formula = f"y ~ {' + '.join(simulation.roles['covariates'])} | w1 ~ z1"
    return [pyfixest.feols(formula, arm, **LEAN) for _, arm in simulation.data.groupby("a")]


DEFAULT = Case("g-formula", simulate, peer_name="pyfixest, a fit in each arm", peer=pyfixest_by_arm)
TWO_STAGE = Case("2sls", simulate, keywords={"method": "2sls"}, peer_name="pyfixest", peer=pyfixest_2sls)
CASES = [DEFAULT, TWO_STAGE]


def figures():
    races = [
        (TWO_STAGE, 5_000, "pyfixest", pyfixest_2sls, 3),
        (TWO_STAGE, 1_000_000, "pyfixest", pyfixest_2sls, 4),
        (DEFAULT, 5_000, "pyfixest", pyfixest_by_arm, 3),
        (DEFAULT, 1_000_000, "pyfixest", pyfixest_by_arm, 4),
        (DEFAULT, 100_000, "linearmodels", linearmodels_interacted, 3),
    ]
    for case, rows, name, peer, target in races:
        yield race(case, rows, name, target, peer)
    commands = ("-m", "proxicausal", "--help"), ("-c", "import pandas")
    ours, theirs = (min(run_python(*command)[0] for _ in range(3)) for command in commands)
    measured = f"{seconds(ours)} against {seconds(theirs)}"
    yield Figure("`proxicausal --help` beside `import pandas`", measured, "under twice as long", ours < 2 * theirs)
