import json
import pickle

import numpy as np
import pytest
from scipy.optimize import minimize

import proxicausal as pc
from proxicausal.cli import main
from proxicausal.datasets.discrete import categorical_proxies
from validation.families.controls import graded_costs


def run(simulation, data=None, **keywords):
    return pc.no_effect_test(simulation.data if data is None else data, **simulation.roles | keywords)


def test_exact_tables():
    assert run(categorical_proxies(None, effect=0, strata=2, outcome_proxy_levels=3)).statistic < 1e-9
    assert run(categorical_proxies(None, effect=0.01)).p_value < 1e-9


def test_statistic_is_the_minimum_over_bridges():
    simulation = categorical_proxies(effect=0.1, treatment_proxy_levels=3, continuous=True)
    data = simulation.data
    cell = (3 * data.a + data.z).to_numpy()

    def statistic(bridge):
        residual = data.y.to_numpy() - bridge[data.w]
        return np.sum(np.bincount(cell, residual) ** 2 / np.bincount(cell, residual**2))

    result = run(simulation, safeguards="none")
    assert (result.statistic, result.df) == (pytest.approx(minimize(statistic, [0, 2]).fun), 4)


@pytest.mark.parametrize("settings", [{}, {"strata": 3, "outcome_proxy_levels": 3}, {"clusters": 50}])
def test_size(assert_rate, settings):
    assert_rate([run(categorical_proxies(seed=seed, effect=0, **settings)).p_value < 0.05 for seed in range(400)], 0.05)


def test_without_safeguards_the_bridge_has_every_level_of_the_outcome_proxy():
    simulation = categorical_proxies(effect=0, treatment_proxy_levels=3, outcome_proxy_levels=3, continuous=True)
    default, stated = run(simulation), run(simulation, safeguards="none")
    assert (default.df, list(default.adjustments.name)) == (4, ["hidden-levels", "unseen-tail"])
    assert (stated.df, stated.adjustments.empty) == (3, True)
    assert "not ruled out" in default.headline()


def test_cells_without_events_do_not_reject():
    def p_value(seed):
        simulation = categorical_proxies(seed=seed, effect=0, strata=2, treatment_proxy_levels=3)
        return run(simulation, simulation.data.assign(y=simulation.data.y * (np.arange(2000) % 20 == 0))).p_value

    assert np.mean([p_value(seed) < 0.05 for seed in range(60)]) < 0.1


def test_a_small_arm_with_a_skewed_outcome_does_not_reject():
    samples = [graded_costs(seed, 1000, grades=2, treated=0.06, skew=1.5) for seed in range(80)]
    guarded, plain = ([run(each, safeguards=on).p_value < 0.05 for each in samples] for on in ("default", "none"))
    assert np.mean(guarded) < 0.1 < np.mean(plain)


def test_counts_clusters_and_units():
    simulation = categorical_proxies(effect=0.1, strata=2, continuous=True)
    data, statistic = simulation.data, run(simulation).statistic
    copies = data.assign(person=data.index).loc[data.index.repeat(3)]
    assert run(simulation, data.assign(times=3), counts="times").statistic == pytest.approx(3 * statistic, rel=1e-3)
    assert run(simulation, copies, cluster="person").statistic == pytest.approx(statistic, rel=0.01)
    assert run(simulation, data.eval("y = 1e6 * y + 1e9")).statistic == pytest.approx(statistic)


def test_result_and_command(tmp_path, capsys):
    simulation = categorical_proxies(strata=2)
    result = pickle.loads(pickle.dumps(run(simulation)))
    assert result.headline().startswith("There is evidence")
    assert result.tables["The statistic by stratum"].statistic.sum() == pytest.approx(result.statistic)
    assert result.plot().has_data()
    simulation.data.to_csv(tmp_path / "study.csv", index=False)
    words = "--outcome y --treatment a --treatment-proxies z --outcome-proxies w --covariates x --json"
    assert main(["no-effect-test", str(tmp_path / "study.csv"), *words.split()]) == 0
    row = json.loads(capsys.readouterr().out)["effects"][0]
    assert (row["p_value"], row["df"]) == (pytest.approx(result.p_value), 4)
