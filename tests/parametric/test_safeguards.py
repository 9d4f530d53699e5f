"""Data on which the textbook estimate is confidently wrong."""

import pytest

import proxicausal as pc
from proxicausal.datasets.parametric import count_proxies, longitudinal_proxies, two_bridges
from validation.families.parametric import varying_effect, whole_numbers


def fit(simulation, method, data=None, **keywords):
    function = pc.proximal_longitudinal if "periods" in simulation.roles else pc.proximal
    return function(simulation.data if data is None else data, **simulation.roles, method=method, **keywords)


def estimate(result):
    return result.effects[0].inference.estimate


def with_cell(simulation, column, value):
    data = simulation.data.astype({column: float})
    data.loc[0, column] = value
    return data


@pytest.mark.parametrize("method", ["ipw", "doubly-robust"])
def test_a_varying_effect_gets_bridges_by_arm(method):
    simulation = varying_effect(0, 30_000)
    found = fit(simulation, method)
    assert found.diagnostics["varying_effect"].statistic > 3
    assert simulation.effect in found.confidence_set
    assert simulation.effect not in fit(simulation, method, safeguards=["no-own-slopes"]).confidence_set


@pytest.mark.parametrize(("score", "right", "wrong"), [(True, [], "w"), (False, "w", [])])
def test_whole_numbers_get_the_link_that_fits(score, right, wrong):
    simulation = whole_numbers(0, score=score)
    found, chosen, other = (fit(simulation, pc.bridges.LogLinear(count_proxies=each)) for each in (None, right, wrong))
    assert estimate(found) == pytest.approx(estimate(chosen))
    assert simulation.effect not in other.confidence_set


@pytest.mark.parametrize(
    ("simulate", "method", "column", "value"),
    [
        (count_proxies, "log-linear", "z", 25),
        (count_proxies, "log-linear", "y", 1e7),
        (two_bridges, "doubly-robust", "w", 500),
        (longitudinal_proxies, "g-formula", "y", 1e4),
    ],
)
def test_the_set_holds_the_answer_without_a_mistyped_cell(simulate, method, column, value):
    simulation = simulate()
    found, without = (
        fit(simulation, method, with_cell(simulation, column, value)),
        fit(simulation, method, simulation.data[1:]),
    )
    assert f"1 row with an extreme value of '{column}'" in found.diagnostics["extreme_values"].verdict
    assert all(0.999 * end + 0.001 * estimate(without) in found.confidence_set for end in without.confidence_set[0])


@pytest.mark.parametrize(("simulate", "method"), [(two_bridges, "doubly-robust"), (count_proxies, "log-linear")])
def test_one_treated_cluster_says_little(simulate, method):
    simulation = simulate()
    data = simulation.data.query("a == 0 or index < 300").eval("site = (1 - a) * (1 + index % 10)")
    found = fit(simulation, method, data, cluster="site")
    assert found.diagnostics["few_units"].statistic < 2
    assert found.confidence_set.high - found.confidence_set.low > 10 * found.effects[0].inference.std_error
