"""Confounding that varies with the covariates."""

import numpy as np
import pandas as pd
import pytest

import proxicausal as pc
from validation.families.linear import varying_confounding


def fit(simulation, data=None, **keywords):
    return pc.proximal(simulation.data if data is None else data, **simulation.roles | keywords)


def main(result):
    return result.effects[0].inference


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        *((kind, "g-formula") for kind in ("by site", "from age 70", "a little with each of ten covariates")),
        *(("by sex", method) for method in ("g-formula", "doubly-robust")),
        *(("in the proxies, by sex", method) for method in ("g-formula", "kernel", "pmmr")),
    ],
)
def test_the_bridge_follows_what_a_line_leaves(kind, method):
    simulation = varying_confounding(0, kind, n=20_000)
    line, found = main(fit(simulation, safeguards="none")), main(fit(simulation, method=method))
    assert line.estimate - 1 > 3 * line.std_error
    assert abs(found.estimate - 1) < 2.5 * found.std_error
    assert found.std_error < 1.5 * line.std_error


def test_one_modifier_gives_the_estimate_of_fitting_each_sex_apart():
    simulation = varying_confounding(1, "by sex", n=20_000)
    data, others = pd.DataFrame(simulation.data), [name for name in simulation.roles["covariates"] if name != "sex"]
    apart = [
        main(fit(simulation, own, covariates=others, safeguards="none")).estimate * len(own) / len(data)
        for _, own in data.groupby("sex")
    ]
    found = main(fit(simulation))
    assert found.estimate == pytest.approx(sum(apart), abs=found.std_error / 2)


def test_the_sets_allow_for_a_product_that_only_the_treatment_shows():
    simulation = varying_confounding(0, "too faintly to be seen in the outcome")
    change = fit(simulation).adjustments.query("name == 'unsettled-ladder'").iloc[0]
    assert "a slope that varies with the covariates" in change.trigger
    assert change.estimate_after == change.estimate_before

    data = pd.DataFrame(simulation.data)
    x = np.column_stack([np.ones(len(data)), data[["a", "x0", "x1", "x2"]], data.x1 * data.x2]).astype(float)
    (w, z), sides = (data[[name]].to_numpy() * x[:, [0, 4]] for name in "wz"), []
    for terms in (1, 2):
        regressors, instruments = np.hstack([x, w[:, :terms]]), np.hstack([x, z[:, :terms]])
        sides.append(np.linalg.solve(instruments.T @ regressors, instruments.T @ data.y)[1])
    reached = change.conf_low_after - change.conf_low_before + change.conf_high_after - change.conf_high_before
    assert reached == pytest.approx(sides[1] - sides[0], rel=0.35)


def test_the_answer_does_not_depend_on_order_or_units():
    simulation = varying_confounding(2, "by site")
    changed = pd.DataFrame(simulation.data).iloc[::-1].eval("w = 3 - 40 * w\nz = z / 9")
    first = main(fit(simulation))
    second = main(fit(simulation, changed, covariates=simulation.roles["covariates"][::-1]))
    assert (second.estimate, second.std_error) == pytest.approx((first.estimate, first.std_error), rel=1e-3)


def test_clustering_by_site_does_not_hide_confounding_that_varies_by_site():
    simulation = varying_confounding(0, "by site", n=8000)
    assert main(fit(simulation, cluster="site")).estimate == pytest.approx(main(fit(simulation)).estimate, abs=0.05)


def test_a_kernel_bridge_does_not_depend_on_the_order_of_the_treatment_proxies():
    simulation = varying_confounding(0, "by sex")
    data = pd.DataFrame(simulation.data).assign(noise=np.random.default_rng(1).standard_normal(3000))
    first, second = (
        main(fit(simulation, data, method="kernel", treatment_proxies=names)).estimate
        for names in (["z", "noise"], ["noise", "z"])
    )
    assert first == pytest.approx(second, abs=1e-4)
