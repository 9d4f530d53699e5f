import numpy as np

from proxicausal.datasets import cohort_visits, missing_outcomes

from ..case import Case

TITLE = "Death, dropout and missing outcomes"


def sized(simulate, **settings):
    """A wider table has further covariates, which are noise."""

    def simulation(rows, widen=1):
        study = simulate(rows, **settings)
        for j in range(1, widen):
            study.data[f"x{j}"] = np.random.default_rng(j).standard_normal(rows)
            study.roles["covariates"].append(f"x{j}")
        return study

    return simulation


CASES = [
    Case("observed dropout", sized(missing_outcomes)),
    Case("hidden dropout", sized(missing_outcomes, dropout="hidden")),
    Case("death and dropout", sized(cohort_visits, long=False), "proximal_longitudinal"),
]
