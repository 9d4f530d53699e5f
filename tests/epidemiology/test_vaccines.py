import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize

import proxicausal as pc
from validation.families.mediation import ROLES, clinic


def fit(simulation, data=None, **keywords):
    return pc.proximal(simulation.data if data is None else data, **simulation.roles | keywords, method="test-negative")


def test_the_published_estimator_and_its_sandwich():
    simulation = pc.datasets.vaccine_study(2000)
    data = simulation.data.assign(one=1.0)
    y, z, w = data.y.to_numpy(), data[["one", "x1", "z"]].to_numpy(), data[["one", "x1", "w"]].to_numpy()

    def equations(values):
        found = []
        for arm, own in enumerate(values.reshape(2, 4)):
            weight = (data.a.to_numpy() == arm) * (1 + np.exp(z @ own[:3]))
            found += [w * ((1 - y) * (weight - 1))[:, None], weight * y - np.exp(own[3])]
        return np.column_stack(found)

    root = optimize.fsolve(lambda values: equations(values).mean(axis=0), np.tile([0.0, 0, 0, -2], 2))
    jacobian = optimize.approx_fprime(root, lambda values: equations(values).sum(axis=0))
    influence = np.linalg.solve(jacobian, equations(root).T)
    ratio, effectiveness = fit(simulation, safeguards="none").tidy().itertuples()
    assert ratio.estimate == pytest.approx(np.exp(root[7] - root[3]))
    assert ratio.std_error / ratio.estimate == pytest.approx(np.linalg.norm(influence[7] - influence[3]), rel=1e-5)
    assert (effectiveness.estimate, effectiveness.conf_low) == pytest.approx((1 - ratio.estimate, 1 - ratio.conf_high))
    usual = sm.Logit(y, data[["one", "x1", "a"]]).fit(disp=0)
    assert ratio.crude_estimate == pytest.approx(np.exp(usual.params["a"]))


def test_a_population_whose_true_weights_fall_below_one_gives_the_exact_ratio():
    cells = pd.MultiIndex.from_product([[0, 1]] * 5, names=list("uazwy")).to_frame(index=False)

    def chance(name, low, high):
        return np.abs(1 - cells[name] - np.where(cells.u, high, low))

    share = chance("a", 0.1, 0.9) * chance("z", 0.3, 0.7) * chance("w", 0.2, 0.8)
    cells["people"] = np.rint(1e8 * share * np.where(cells.y, (0.05 + 0.15 * cells.u) * 0.3**cells.a, 1))
    keywords = ROLES | {"covariates": None, "counts": "people", "method": "test-negative"}
    assert pc.proximal(cells, **keywords).tidy().estimate[0] == pytest.approx(0.3, rel=1e-4)
    with pytest.raises(pc.NotIdentifiedError, match="nearest-weights"):
        pc.proximal(cells, **keywords, safeguards="none")


def test_three_arms_labels_and_sites_without_cases():
    simulation = clinic(0, 3000, sites=6)
    data = simulation.data.query("not (y == 1 and site < 2)")
    data = data.assign(a=np.where(data.a, np.resize(["one", "two"], len(data)), "none"))
    found = fit(simulation, data.assign(y=data.y.map({0: "negative", 1: "positive"}))).tidy()
    assert list(found.contrast) == ["one vs none", "two vs none"] * 2
    assert ((found.conf_low < 0.4) & (found.conf_high > 0.4) & (found.conf_high < 1))[:2].all()
    assert found.crude_high[0] < 1


def test_what_is_refused():
    simulation = pc.datasets.vaccine_study(1000)
    with pytest.raises(pc.DataError, match="only a risk ratio"):
        fit(simulation, scale="difference")
    with pytest.raises(pc.DataError, match="positive test"):
        fit(simulation, simulation.data.eval("y = y + 1"))
    with pytest.raises(pc.NotIdentifiedError, match="a=1 tests positive"):
        fit(simulation, simulation.data.query("a * y == 0"))
