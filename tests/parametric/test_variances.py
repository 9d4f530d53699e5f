"""Each sandwich against the derivative of the estimate in the weights, and intervals against the truth."""

from functools import partial

import cloudpickle
import numpy as np
import pytest

import proxicausal as pc
from proxicausal.data import Rows
from proxicausal.datasets import linear_proxies
from proxicausal.datasets.parametric import (
    binary_proxies,
    count_proxies,
    longitudinal_proxies,
    survival_proxies,
    two_bridges,
)

CLUSTERS = 10
NO_OUTCOME_PROXIES = pc.bridges.DoublyRobust(omit_from_outcome_bridge=["z", "w"])
NO_TREATMENT_PROXIES = pc.bridges.DoublyRobust(omit_from_treatment_bridge=["z", "w"])


def fit(simulation, data=None, **keywords):
    function = pc.proximal_longitudinal if "periods" in simulation.roles else pc.proximal
    return function(simulation.data if data is None else data, **{**simulation.roles, **keywords})


def assert_sandwich_is_the_infinitesimal_jackknife(simulation, table, **keywords):
    data = simulation.data.assign(site=lambda d: d.index % CLUSTERS, weight=lambda d: 1 + d.index % 3)

    def estimates(weight):
        return table(fit(simulation, data.assign(weight=weight), weights="weight", cluster="site", **keywords))

    found, step = estimates(data.weight), 1e-5
    nudged = [estimates(data.weight * (1 + step * (data.site == site))).estimate for site in range(CLUSTERS)]
    slopes = (np.array(nudged) - found.estimate.to_numpy()) / step
    expected = np.linalg.norm(slopes, axis=0) * np.sqrt(CLUSTERS / (CLUSTERS - 1))
    np.testing.assert_allclose(found.std_error, expected, rtol=2e-3)


@pytest.mark.parametrize(
    ("simulate", "keywords"),
    [
        (two_bridges, {"method": "ipw"}),
        (two_bridges, {"method": NO_OUTCOME_PROXIES}),
        (two_bridges, {"method": NO_TREATMENT_PROXIES, "estimand": "att"}),
        (two_bridges, {"method": pc.bridges.DoublyRobust(by_arm=True, omit_from_treatment_bridge="x1")}),
        (partial(count_proxies, person_time=True), {"method": pc.bridges.LogLinear(interactions=True)}),
        (partial(binary_proxies, levels=3), {"method": "logistic", "outcome_proxies": "x2", "covariates": "w"}),
        (partial(longitudinal_proxies, 6000, periods=3), {"method": "doubly-robust"}),
        (partial(longitudinal_proxies, periods=3), {"method": "g-formula"}),
        (longitudinal_proxies, {"method": "ipw"}),
    ],
)
def test_standard_errors(simulate, keywords):
    assert_sandwich_is_the_infinitesimal_jackknife(simulate(), pc.Result.tidy, **keywords)


@pytest.mark.parametrize("table", ["survival", "cumulative_incidence", "risk_difference"])
def test_standard_errors_of_curves_with_ties_and_several_spans(table):
    simulation = survival_proxies(4500, competing=True)
    simulation.data["time"] = simulation.data.time.round(2)
    assert_sandwich_is_the_infinitesimal_jackknife(
        simulation,
        lambda result: getattr(result, table)([0.33, 2.0]),
        method="additive-hazards",
        safeguards=["no-constant-difference"],
    )


@pytest.mark.parametrize(
    ("simulate", "keywords"),
    [
        (two_bridges, {"method": NO_OUTCOME_PROXIES}),
        (partial(count_proxies, 1000, dispersion=0.5), {"method": "log-linear"}),
        (partial(survival_proxies, 1000), {"method": "additive-hazards"}),
    ],
)
def test_coverage(simulate, keywords):
    """At 80%, two hundred samples tell intervals that are too wide from those that are right."""
    covered = [sample.effect in result.confidence_set for sample, result in answers(simulate, 200, 0.2, **keywords)]
    assert len(covered) > 190
    assert np.mean(covered) == pytest.approx(0.8, abs=3 * np.sqrt(0.8 * 0.2 / 200))


def answers(simulate, runs, alpha=0.05, **keywords):
    for seed in range(runs):
        sample = simulate(seed=seed)
        try:
            yield sample, fit(sample, alpha=alpha, **keywords)
        except pc.NotIdentifiedError:
            continue


@pytest.mark.parametrize(
    ("simulate", "keywords"),
    [
        (linear_proxies, {"method": "ipw"}),
        (linear_proxies, {"method": "doubly-robust", "estimand": "att"}),
        (count_proxies, {"method": "log-linear"}),
        (binary_proxies, {"method": "logistic"}),
        (survival_proxies, {"method": "additive-hazards"}),
        (longitudinal_proxies, {"method": "g-formula"}),
    ],
)
def test_irrelevant_proxies_are_refused_or_bound_nothing(simulate, keywords):
    found = [result for _, result in answers(partial(simulate, 600, strength=0), 40, **keywords)]
    assert sum(result.confidence_set.bounded for result in found) <= 5
    assert all(result.diagnostics["proxy_strength"].concern for result in found)


def test_weights_that_are_barely_identified_give_way():
    found = list(answers(partial(linear_proxies, strength=0.15), 60, method="ipw"))
    assert np.mean([result.diagnostics["weights"].concern for _, result in found]) > 0.8
    assert np.mean([sample.effect in result.confidence_set for sample, result in found]) > 0.88


@pytest.mark.parametrize(
    ("simulate", "keywords"),
    [
        (partial(linear_proxies, treatment_proxies=2, outcome_proxies=2), {"method": "doubly-robust"}),
        (two_bridges, {"method": "doubly-robust", "estimand": "att"}),
        (partial(count_proxies, person_time=True), {"method": pc.bridges.LogLinear(interactions=True)}),
        (partial(binary_proxies, levels=3), {"method": "logistic"}),
        (longitudinal_proxies, {}),
    ],
)
def test_passes_can_be_sent_to_workers(monkeypatch, simulate, keywords):
    reduce, sent = Rows.reduce, []

    def reduce_remotely(rows, summarise, width=None):
        sent.append(cloudpickle.dumps(summarise))
        return reduce(rows, cloudpickle.loads(sent[-1]), width)

    expected = fit(simulate(), **keywords).to_json()
    monkeypatch.setattr(Rows, "reduce", reduce_remotely)
    assert fit(simulate(), **keywords).to_json() == expected
    assert max(map(len, sent)) < 60_000
