from proxicausal.datasets import curved_covariates, varying_effect

from ..case import Case, race

TITLE = "The learned bridge"
FOLDS = 5


def controls(simulation):
    """The peers know nothing of proxies, so they take them as controls."""
    roles = simulation.roles
    return [*roles["covariates"], roles["treatment_proxies"], roles["outcome_proxies"]]


def double_ml(simulation):
    from doubleml import DoubleMLData, DoubleMLIRM
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    data = DoubleMLData(simulation.data, "y", "a", controls(simulation))
    return DoubleMLIRM(data, HistGradientBoostingRegressor(), HistGradientBoostingClassifier(), n_folds=FOLDS).fit()


def causal_forest(simulation):
    from econml.dml import CausalForestDML
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    data, modifiers = simulation.data, simulation.roles["effect_modifiers"]
    models = {"model_y": HistGradientBoostingRegressor(), "model_t": HistGradientBoostingClassifier()}
    forest = CausalForestDML(**models, discrete_treatment=True, cv=FOLDS, n_jobs=1, random_state=0)
    return forest.fit(data.y, data.a, X=data[modifiers], W=data[controls(simulation)].drop(columns=modifiers))


CASES = [
    Case(
        "learned",
        lambda rows, widen=1: curved_covariates(rows, covariates=20 * widen),
        keywords={"method": "learned"},
        peer_name="DoubleML's IRM, boosted trees",
        peer=double_ml,
        peer_rows=100_000,
    ),
    Case(
        "learned, with modifiers",
        lambda rows, widen=1: varying_effect(rows, covariates=10 * widen, seed=1),
        peer_name="EconML's causal forest, boosted trees",
        peer=causal_forest,
        peer_rows=10_000,
    ),
]


def figures():
    for case in CASES:
        yield race(case, 4000, case.peer_name, 5)
