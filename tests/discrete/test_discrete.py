import numpy as np
import pandas as pd
import pytest

import proxicausal as pc
from proxicausal.datasets.discrete import categorical_proxies, continuous_proxies

THREE_LEVELS = {"treatment_proxy_levels": 3, "outcome_proxy_levels": 3}


def fit(simulation, data=None, **keywords):
    return pc.proximal(simulation.data if data is None else data, **simulation.roles | keywords, method="discrete")


def test_binary_table_worked_by_hand():
    result = fit(categorical_proxies(None))
    np.testing.assert_allclose(result.tidy().estimate, [0.3, 0.3, 0.6], atol=1e-12)
    np.testing.assert_allclose(result.tidy().crude_estimate, [0.56, 0.196, 0.756], atol=1e-12)
    cells = pd.DataFrame({"a": [0, 0, 1, 1], "w": [0, 1, 0, 1]})
    np.testing.assert_allclose(result.bridge(cells), [1 / 30, 0.7, 0.2, 1.2], atol=1e-12)
    assert "exact probabilities" in result.sample.notes[0]


@pytest.mark.parametrize("multiplier", [{"weights": "p"}, {"counts": "people"}])
@pytest.mark.parametrize("levels", [(2, 2, 2), (2, 4, 2), (2, 2, 4), (3, 3, 3), (3, 5, 4)])
def test_exact_tables_give_exact_answers(random_model, roles, levels, multiplier):
    for seed in range(10):
        model = random_model(seed, *levels)
        result = pc.proximal(model.table, **roles, **multiplier, covariates="x", method="discrete")
        assert result.details["hidden_levels"] == levels[0]
        np.testing.assert_allclose(result.tidy().estimate[1:], model.means(), atol=1e-9, rtol=0)


def test_every_question_is_exact(random_model, roles):
    model = random_model(0, z=3, arms=3)

    def ask(**keywords):
        return pc.proximal(model.table, **roles, weights="p", by="x", method="discrete", **keywords).tidy()

    groups = [slice(None), 0, 1]
    treated = [np.diff(model.means(stratum=x, treated=arm)[[0, arm]])[0] for x in groups for arm in (1, 2)]
    np.testing.assert_allclose(ask(estimand="att").estimate, treated)
    ratios = ask(contrast=(2, 1), scale="ratio")
    np.testing.assert_allclose(ratios.estimate[:3], [np.divide(*model.means(stratum=x)[1:]) for x in groups])
    assert ratios.group[1:3].tolist() == ["x=0", "x=1"]


def test_two_binary_proxies_act_as_one_with_four_levels(random_model, roles):
    model = random_model(1, 3, 4, 4)
    table = model.table.eval("z1 = z // 2\nz2 = z % 2\nw1 = w // 2\nw2 = w % 2")
    proxies = {"treatment_proxies": ["z1", "z2"], "outcome_proxies": ["w1", "w2"]}
    result = pc.proximal(table, **roles | proxies, covariates="x", weights="p", method="discrete")
    np.testing.assert_allclose(result.tidy().estimate[1:], model.means())


def test_binary_proxies_give_the_linear_g_formula():
    simulation = categorical_proxies(5000, continuous=True)
    columns = ["estimate", "std_error", "crude_estimate", "crude_std_error"]
    np.testing.assert_allclose(
        fit(simulation).tidy()[columns], pc.proximal(simulation.data, **simulation.roles).tidy()[columns]
    )


def test_standard_error_is_that_of_a_numerical_derivative():
    simulation = categorical_proxies(20_000, strata=2, strength=1.4)
    table = simulation.data.value_counts().reset_index()
    shares = table["count"].to_numpy() / 20_000

    def effect(shares):
        joint = np.zeros((2,) * 5)
        joint[*table[list("xazwy")].to_numpy().T] = shares / shares.sum()
        bridges = np.linalg.solve(joint.sum(axis=4), joint[..., 1].sum(axis=3)[..., None])[..., 0]
        return np.diff(np.einsum("xaw,xbzwy->a", bridges, joint))[0]

    influence = np.array([(effect(shares + step) - effect(shares - step)) / 2e-7 for step in 1e-7 * np.eye(len(table))])
    found = fit(simulation).effects[0].inference
    assert [found.estimate, found.std_error] == pytest.approx([effect(shares), np.sqrt(shares @ influence**2 / 20_000)])


def test_the_bridge_averages_to_the_means_even_if_an_arm_lacks_a_level():
    simulation = categorical_proxies(strata=2, continuous=True, **THREE_LEVELS)
    data = simulation.data.copy()
    data.loc[data.index[data.a == 1][:2], "w"] = 7
    result = fit(simulation, data)
    means = [result.bridge(data.assign(a=arm)).mean() for arm in (0, 1)]
    np.testing.assert_allclose(means, result.tidy().estimate[1:])
    assert fit(simulation, data.eval("y = y + 100")).effects[0].inference.estimate == pytest.approx(np.diff(means)[0])


def test_the_bridge_refuses_a_stratum_that_was_not_seen():
    simulation = categorical_proxies(strata=3)
    data = simulation.data.eval("first = x == 0\nlast = x == 2")
    with pytest.raises(pc.NotIdentifiedError, match="no bridge in the stratum"):
        fit(simulation, data, covariates=["first", "last"]).bridge(data.assign(first=True, last=True))


@pytest.mark.parametrize("settings", [{}, {"strata": 2, **THREE_LEVELS}, {"strength": 0.35}, {"clusters": 40}])
def test_coverage(assert_rate, settings):
    simulations = (categorical_proxies(seed=seed, **settings) for seed in range(250))
    assert_rate([each.effect in fit(each).confidence_set for each in simulations], 0.95)


def test_noise_is_not_taken_for_a_third_level():
    errors = [
        fit(categorical_proxies(seed=seed, **THREE_LEVELS)).effects[0].inference.estimate - 0.3 for seed in range(100)
    ]
    assert np.sqrt(np.mean(np.square(errors))) < 0.04


def test_sparse_cells_are_not_taken_for_more_levels():
    for seed in range(5):
        result = fit(categorical_proxies(seed=seed, treatment_proxy_levels=12, outcome_proxy_levels=12))
        assert result.details["hidden_levels"] == 2
        assert result.confidence_set.high - result.confidence_set.low < 0.12


def test_a_doubtful_level_widens_the_interval():
    simulation = categorical_proxies(3000, seed=1, hidden_levels=3, treatment_proxy_levels=5, outcome_proxy_levels=4)
    free, two = fit(simulation), fit(simulation, hidden_levels=2)
    assert 1e-6 < free.diagnostics["hidden_levels"].p_value < 0.05
    assert free.effects[0].inference.estimate == two.effects[0].inference.estimate
    assert free.confidence_set.high - free.confidence_set.low > two.confidence_set.high - two.confidence_set.low


def test_irrelevant_proxies_leave_the_effect_unbounded():
    simulation = categorical_proxies(strata=4, **THREE_LEVELS)
    result = fit(simulation, simulation.data.assign(w=np.random.default_rng(1).integers(3, size=2000)))
    assert not result.confidence_set.bounded
    assert result.diagnostics["proxy_strength"].concern


@pytest.mark.parametrize("function", ["discrete", "proximal_distribution", "no_effect_test"])
def test_faults_name_their_stratum(function):
    simulation = categorical_proxies(None, strata=2)
    table = simulation.data.assign(x=simulation.data.x.map({0: "north", 1: "south"}))
    south = table.x == "south"
    faults = {
        "no rows in the arm a=1 of the stratum x=south": table[~(south & (table.a == 1))],
        "x=south.*too few levels": table[~(south & (table.w == 1))],
        "x=south.*singular": table.assign(p=table.p.where(~south, 1 / 32)),
    }
    for message, data in faults.items():
        call = {"discrete": lambda data, **roles: pc.proximal(data, **roles, method="discrete")}.get(function)
        with pytest.raises(pc.NotIdentifiedError, match=message):
            (call or getattr(pc, function))(data, **simulation.roles)


def test_the_treated_need_no_bridge_of_their_own():
    simulation = categorical_proxies(None, strata=2)
    result = fit(simulation, simulation.data.query("x == 0 or a == 0"), estimand="att", by="x").tidy()
    assert result.estimate[0] == pytest.approx(categorical_proxies(None).truth["att"])
    assert result.reason[2] == "The subgroup has no treated rows."


@pytest.mark.parametrize("levels", [(3, 2, 4), (3, 4, 2)])
def test_too_few_levels_are_seen_in_the_other_proxy(random_model, roles, levels):
    with pytest.raises(pc.NotIdentifiedError, match=r"more than 2 levels.*stratum x=.*too few levels"):
        pc.proximal(random_model(0, *levels).table, **roles, covariates="x", counts="people", method="discrete")


def test_refusals():
    simulation = categorical_proxies(strata=2)
    with pytest.raises(pc.NotIdentifiedError, match=r"stratum x=0.*too few levels for a confounder with 3"):
        fit(simulation, hidden_levels=3)
    with pytest.raises(pc.NotIdentifiedError, match=r"only 3 rows.*a=1 of the stratum x=1"):
        fit(simulation, simulation.data.drop(simulation.data.query("x == 1 and a == 1").index[3:]))
    with pytest.raises(pc.DataError, match=r"'z'.*more than 50 values"):
        fit(continuous_proxies())
    with pytest.raises(pc.DataError, match="cells in each stratum"):
        fit(simulation, simulation.data.assign(z=np.arange(2000) % 31, w=np.arange(2000) % 29))
    with pytest.raises(pc.DataError, match="n_confounders"):
        fit(simulation, n_confounders=1)
    with pytest.raises(pc.DataError, match="treatment_type"):
        fit(simulation, treatment_type="continuous")


def test_heart_catheterisation(reference_data):
    data = pd.read_csv(reference_data("rhc/rhc_analysis.csv"))
    data = data.assign(**{name: pd.qcut(data[name], 2, labels=False) for name in ("paco21", "ph1")})
    roles = {
        "outcome": "t3d30",
        "treatment": "rhc",
        "treatment_proxies": "paco21",
        "outcome_proxies": "ph1",
        "covariates": "sex",
    }
    by_sex = [(len(rows), pc.proximal(rows, **roles).effects[0].inference.estimate) for _, rows in data.groupby("sex")]
    sizes, effects = zip(*by_sex, strict=True)
    found = pc.proximal(data, **roles, method="discrete").effects[0].inference.estimate
    assert found == pytest.approx(np.average(effects, weights=sizes))


def test_a_singular_table_stays_singular_when_rounded_to_counts(random_model, roles):
    table = random_model(0, hidden=1).table
    with pytest.raises(pc.NotIdentifiedError, match=r"stratum x=0.*singular"):
        pc.proximal(table.assign(n=np.rint(1e7 * table.p)), **roles, covariates="x", counts="n", method="discrete")
