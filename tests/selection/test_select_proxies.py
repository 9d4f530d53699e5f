import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import proxicausal as pc
from benchmarks.baselines import selection as paper_style
from proxicausal.cli import main
from proxicausal.datasets.selection import linked_treatments, many_treatments, six_treatments
from validation.families.selection import by_sex

MANY_ROWS = 10**9
# The rows of `exact_covariance` have the right covariances, but their noises are not independent.
BY_COVARIANCES = {"counts": "times", "safeguards": ["no-linear-outcome"]}
SIGNS = {"Gstm2": 1, "Sirpa": 1, "2010002N04Rik": 1, "Dscam": -1, "Igfbp2": -1, "Irx3": -1}


def select(simulation, data=None, **keywords):
    return pc.select_proxies(simulation.data if data is None else data, **simulation.roles | keywords)


def estimates(fit):
    return fit.tidy().set_index("term").estimate


def exact_covariance(simulation):
    """Rows whose covariance is the population's, each counted very often."""
    root = np.linalg.cholesky(simulation.truth["covariance"]).T * np.sqrt(simulation.data.shape[1])
    return pd.DataFrame(np.vstack([root, -root]), columns=simulation.data.columns).assign(times=MANY_ROWS)


def exact_independence(simulation):
    """Every combination of the values of skewed three-valued noises, which are thus exactly independent."""
    truth, values = simulation.truth, np.array([-1.0, -0.4, 1.4]) / np.sqrt(1.04)
    size, confounders = truth["loadings"].shape
    sources = np.array(list(product(values, repeat=size + 1 + confounders)))
    hidden = sources[:, size + 1 :]
    x = (sources[:, :size] + hidden @ truth["loadings"].T) @ np.linalg.inv(np.eye(size) - truth["edges"]).T
    y = x @ list(truth["direct"].values()) + hidden @ truth["confounding"] + sources[:, size]
    return pd.DataFrame(np.column_stack([x, y]), columns=simulation.data.columns).assign(times=MANY_ROWS // 1000)


def is_valid(simulation, target, before, after):
    """The definition, read off the covariance given the confounders: Z ⊥ Y | target, and W ⊥ (target, Z)."""
    truth, names = simulation.truth, simulation.roles["treatments"]
    paths = np.linalg.inv(np.eye(len(names)) - truth["edges"])
    noise = paths @ paths.T
    with_outcome = noise @ list(truth["direct"].values())
    k, z, w = names.index(target), [names.index(j) for j in before], [names.index(j) for j in after]
    partial = with_outcome[z] - noise[z, k] * with_outcome[k] / noise[k, k]
    return np.allclose(partial, 0) and np.allclose(noise[np.ix_([k, *z], w)], 0)


@pytest.mark.parametrize(("treatments", "confounders", "graphs"), [(7, 1, 25), (8, 2, 10)])
def test_on_population_covariances_the_rank_rules_accept_only_valid_sets(treatments, confounders, graphs, monkeypatch):
    monkeypatch.setattr("proxicausal.studies.selection.pooling.SETS_KEPT", 10**6)
    accepted = []
    for seed in range(graphs):
        simulation = many_treatments(10, seed=seed, treatments=treatments, confounders=confounders, smallest=0.3)
        data = exact_covariance(simulation).assign(times=10**13)
        sets = select(simulation, data, **BY_COVARIANCES, method="rank", n_confounders=confounders).accepted_sets()
        assert all(
            is_valid(simulation, row.term, row.treatment_proxies, row.outcome_proxies) for row in sets.itertuples()
        )
        accepted += sets.rule.tolist()
    assert min(accepted.count("rule 1"), accepted.count("rule 2")) > 100


def test_with_exactly_independent_noises_rule_3_accepts_only_valid_sets_and_is_exact():
    accepted = 0
    for seed in range(12):
        simulation = many_treatments(10, seed=seed, treatments=5, degree=1.5, active=0.4)
        fit = select(simulation, exact_independence(simulation), counts="times", method="gin", n_confounders=1)
        for row in fit.accepted_sets().itertuples():
            assert is_valid(simulation, row.term, row.treatment_proxies, row.outcome_proxies)
            assert row.estimate == pytest.approx(simulation.truth["total"][row.term], abs=1e-6)
            accepted += 1
    assert accepted > 100


def test_population_covariances_give_exact_direct_effects_and_the_total_ones_that_they_identify():
    simulation = six_treatments(10, seed=3)
    data = exact_covariance(simulation)
    direct, total = (
        select(simulation, data, **BY_COVARIANCES, method="structure", effect=e) for e in ("direct", "total")
    )
    assert estimates(direct).to_dict() == pytest.approx(simulation.truth["direct"], abs=1e-5)
    assert estimates(total).dropna().to_dict() == pytest.approx(
        {name: simulation.truth["total"][name] for name in ("x2", "x3", "x5", "x6")}, abs=1e-5
    )
    assert total.details["links"] == [["x1", "x2"], ["x4", "x5"]]
    assert total.details["null_treatments"] == ["x1", "x3", "x4"]
    assert (set(direct.tidy().estimand), set(total.tidy().estimand)) == ({"direct"}, {"total"})


def test_a_collider_directs_its_links_without_non_gaussian_noise():
    simulation = linked_treatments(10, treatments=8, edges=[(1, 3), (2, 3)], causes=[1, 3])
    fit = select(simulation, exact_covariance(simulation), **BY_COVARIANCES, method="structure")
    assert estimates(fit).to_dict() == pytest.approx(simulation.truth["total"], abs=1e-5)


@pytest.mark.parametrize("design", ["standard", "back-door"])
def test_non_gaussian_noise_gives_every_total_effect_exactly(design):
    simulation = six_treatments(10, seed=2, design=design)
    fit = select(simulation, exact_independence(simulation), counts="times")
    assert estimates(fit).to_dict() == pytest.approx(simulation.truth["total"], abs=1e-4)


def test_the_rank_rules_fall_for_a_back_door_but_their_interval_allows_for_it_and_auto_refuses():
    simulation = six_treatments(20_000, design="back-door")
    ranked, automatic = (select(simulation, method=method, targets="x2") for method in ("rank", "auto"))
    assert abs(estimates(ranked)["x2"] - simulation.truth["total"]["x2"]) > 0.2
    assert simulation.truth["total"]["x2"] in ranked.confidence_set
    assert "back door" in automatic.effects[0].reason
    assert simulation.truth["direct"]["x2"] in select(simulation, effect="direct", targets="x2").confidence_set


def record(simulations, **keywords):
    """Whether each target was answered, and whether it was given a wrong interval."""
    rows = [(row, each.truth["total"][row.term]) for each in simulations for row in select(each, **keywords).effects]
    answered = np.array([row.reason is None for row, _ in rows])
    return answered, answered & [truth not in row.inference.confidence_set for row, truth in rows]


@pytest.mark.parametrize("noise", ["gaussian", "exponential"])
def test_intervals_cover(noise):
    answered, wrong = record((six_treatments(seed=seed, noise=noise) for seed in range(120)), targets=["x2", "x5"])
    assert answered.mean() > 0.9
    # The mixture is a little wider than it need be, so the lower bound is that of 96% coverage.
    assert binom.ppf(0.005, answered.sum(), 0.04) <= wrong.sum() <= binom.ppf(0.995, answered.sum(), 0.05)


def test_intervals_cover_among_a_hundred_treatments():
    simulation = many_treatments(treatments=100, confounders=2)
    answered, wrong = record([simulation])
    assert answered.mean() > 0.85
    assert 0 < wrong.sum() <= binom.ppf(0.995, answered.sum(), 0.05)


@pytest.mark.parametrize("noise", ["gaussian", "exponential"])
def test_without_valid_proxies_few_intervals_are_wrong(noise):
    _, wrong = record(six_treatments(1000, seed=seed, design="no-nulls", noise=noise) for seed in range(60))
    assert wrong.mean() < 0.05


@pytest.mark.parametrize("method", ["auto", "rank", "gin"])
def test_columns_of_noise_are_never_proxies(method):
    simulation, rng = six_treatments(seed=1, noise="exponential"), np.random.default_rng(0)
    noise = {name: rng.exponential(size=3000) for name in "abcd"}
    fit = select(
        simulation, simulation.data.assign(**noise), treatments=["x1", "x2", "x3", "x4", "x6", *noise], method=method
    )
    sets = fit.accepted_sets()
    assert len(sets)
    assert not set(noise) & set(sets.treatment_proxies.sum() + sets.outcome_proxies.sum() + sets.auxiliary.sum())


@pytest.mark.parametrize("confounders", [1, 2, 3])
def test_the_confounders_are_counted(confounders):
    assert select(many_treatments(seed=1, treatments=20, confounders=confounders)).n_confounders == confounders


def test_more_confounders_than_half_of_the_treatments_can_be_given():
    simulation = many_treatments(300, treatments=9, degree=4)
    assert select(simulation, n_confounders=5, method="structure").n_confounders == 5


def test_a_treatment_that_causes_many_others_is_not_taken_for_a_confounder():
    simulation = linked_treatments(treatments=17, edges=[(1, j) for j in range(2, 8)], causes=[2, 9, 10])
    fit = select(simulation, effect="direct")
    assert (fit.n_confounders, len(fit.details["links"])) == (1, 21)


def test_three_treatments_are_enough_with_non_gaussian_noise():
    simulation = linked_treatments(treatments=3, edges=[(2, 1)], causes=[1], noise="exponential")
    row = select(simulation, targets="x1").tidy().iloc[0]
    assert (row.rule, row.treatment_proxies, row.outcome_proxies) == ("rule 3", ("x2",), ("x3",))
    assert row.conf_low < simulation.effect < row.conf_high


def test_the_proxies_that_auto_names_are_valid():
    simulation = many_treatments(seed=3)
    table = select(simulation).tidy().query("rule in ['structure', 'structure + shape']")
    assert len(table) > 10
    assert all(is_valid(simulation, row.term, row.treatment_proxies, row.outcome_proxies) for row in table.itertuples())


@pytest.mark.parametrize("method", ["auto", "rank", "gin", "structure"])
def test_names_order_units_and_targets_do_not_matter(method):
    simulation = many_treatments(2000, seed=5, treatments=9)
    names = dict(zip(simulation.roles["treatments"], "gbiadfhce", strict=True))
    factors = pd.Series([1e6, -1, 1e-3, 7, -40, 1, 2, 3, 1e4, 1], simulation.data.columns)
    changed = (simulation.data * factors + 100).rename(columns=names)
    before = estimates(select(simulation, method=method))
    after = estimates(
        select(simulation, changed, treatments=sorted(names.values()), targets=list("abgi"), method=method)
    )
    old = ["x4", "x2", "x1", "x3"]
    assert after.notna().any()
    np.testing.assert_allclose(after * factors[old].to_numpy(), before[old], rtol=1e-6)


def test_covariates_are_taken_out():
    simulation = six_treatments(noise="exponential")
    age = np.random.default_rng(1).normal(size=3000)
    plain, moved = (simulation.data.add(np.outer(age, np.arange(7) * k)).assign(age=age) for k in (0, 1))
    np.testing.assert_allclose(*(estimates(select(simulation, d, covariates="age")) for d in (plain, moved)), rtol=1e-6)


def test_findnc_agrees_with_a_plain_loop_and_naive_with_least_squares():
    simulation = linked_treatments(treatments=7, edges=[(2, 3)], causes=[1, 3])
    table = simulation.data.to_numpy()
    np.testing.assert_allclose(estimates(select(simulation, method="findnc")), paper_style.find_nc(table, range(7)))
    simple = [np.polyfit(column, table[:, -1], 1)[0] for column in table[:, :-1].T]
    multiple = np.linalg.lstsq(np.column_stack([table[:, :-1], np.ones(3000)]), table[:, -1])[0][:-1]
    np.testing.assert_allclose(estimates(select(simulation, method="naive")), simple)
    np.testing.assert_allclose(estimates(select(simulation, method="naive", effect="direct")), multiple)


@pytest.mark.parametrize("method", ["rank", "gin"])
def test_large_searches_use_shortlists(method):
    simulation = many_treatments(treatments=30, confounders=2)
    fit = select(simulation, method=method, targets=["x1", "x2", "x3"])
    assert "likeliest" in fit.diagnostics["search"].verdict
    assert (estimates(fit) - pd.Series(simulation.truth["total"])).abs().median() < 0.15


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"method": "gin"}, pc.NotIdentifiedError, "Gaussian"),
        ({"n_confounders": 3}, pc.NotIdentifiedError, "too few treatments.*at least 7"),
        ({"n_confounders": 3, "method": "rank"}, pc.NotIdentifiedError, "too few treatments.*at least 8"),
        ({"treatments": ["x1", "x2", "x3"]}, pc.NotIdentifiedError, "too few treatments"),
        ({"method": "rank", "effect": "direct"}, pc.DataError, "cannot honour effect"),
        ({"method": "naive", "n_confounders": 1}, pc.DataError, "cannot honour n_confounders"),
        ({"method": "findnc", "n_confounders": 2}, pc.DataError, "only one"),
        ({"method": pc.selection.Rank(max_sets=10)}, pc.DataError, "max_sets"),
        ({"targets": "y"}, pc.DataError, "listed in treatments"),
        ({"targets": []}, pc.DataError, "names no column"),
        ({"treatments": [f"x{j}" for j in range(400)]}, pc.DataError, "limit"),
    ],
)
def test_refusals(keywords, error, words):
    with pytest.raises(error, match=words):
        select(six_treatments(500), **keywords)


def test_settings_and_uneven_weights_are_checked():
    with pytest.raises(pc.DataError, match="level"):
        pc.selection.GIN(level=2)
    simulation = six_treatments(500)
    with pytest.raises(pc.NotIdentifiedError, match="independent ones"):
        select(simulation, simulation.data.assign(w=np.where(np.arange(500) < 9, 1e4, 1)), weights="w")


def test_the_map_holds_the_weights_of_the_accepted_sets():
    fit = select(six_treatments(noise="exponential"), method="gin", targets=["x2", "x5"])
    shares = fit.proxy_map().set_index(["term", "column"])
    np.testing.assert_allclose(shares.groupby("term").sum(), 1)
    assert shares.loc["x2", "x1"].outcome_proxy == 0
    assert [label.get_text() for label in fit.plot_proxies().get_yticklabels()] == ["x2", "x5"]


def test_the_subcommand(tmp_path, capsys):
    simulation = six_treatments(seed=1)
    simulation.data.to_csv(tmp_path / "d.csv", index=False)
    words = ["select-proxies", str(tmp_path / "d.csv"), "--outcome", "y", "--treatments", "x1,x2,x3,x4,x5,x6"]
    assert main([*words, "--targets", "x2,x1", "--json"]) == 0
    answered, refused = json.loads(capsys.readouterr().out)["effects"]
    assert answered["estimate"] == pytest.approx(estimates(select(simulation))["x2"])
    assert (refused["estimate"], refused["reason"][:14]) == (None, "No valid proxy")
    assert main([*words, "--method", "gin", "--set", "level=0.05"]) == 2
    assert "Gaussian" in capsys.readouterr().err


def test_the_mouse_data_give_the_published_signs_as_regression_does(reference_data):
    mice = pd.read_csv(reference_data("mice/micedata.csv"))
    roles = {"outcome": "y", "treatments": list(mice.columns[1:18]), "targets": list(SIGNS)}
    table = pc.select_proxies(mice, **roles, method="gin", n_confounders=1).tidy()
    assert np.sign(table.estimate).tolist() == np.sign(table.crude_estimate).tolist() == list(SIGNS.values())


def test_columns_of_noise_do_not_make_too_few_treatments_enough():
    simulation, rng = six_treatments(seed=1), np.random.default_rng(0)
    noise = {name: rng.normal(size=3000) for name in "abcd"}
    fit = select(simulation, simulation.data.assign(**noise), treatments=["x1", "x2", "x3", "x6", *noise])
    assert fit.tidy().reason.str.contains("too few treatments share").all()


@pytest.mark.parametrize("seed", [110, 149, 193, 5005])
def test_a_factor_model_that_matches_only_the_covariances_is_not_believed(seed):
    simulation = many_treatments(seed=seed, treatments=8, confounders=2)
    table = select(simulation).tidy()
    assert not ((table.estimate - table.term.map(simulation.truth["total"])).abs() > 3.5 * table.std_error).any()


@pytest.mark.parametrize("method", ["rank", "gin"])
def test_the_rules_cover_among_many_treatments(method):
    answered, wrong = record((many_treatments(seed=seed, treatments=12) for seed in range(5)), method=method)
    assert answered.mean() > 0.85
    assert wrong.sum() <= 0.05 * answered.sum()


def test_the_rank_rules_answer_a_target_that_the_confounder_hardly_moves():
    answered, _ = record((six_treatments(seed=seed) for seed in range(20)), method="rank", targets=["x2", "x5"])
    assert answered.all()


def test_rounded_proxies_do_not_give_confident_wrong_answers():
    def rounded(seed):
        simulation = linked_treatments(treatments=9, edges=[], causes=[1, 2, 3], seed=seed, noise="t5")
        simulation.data.iloc[:, 4:9] = simulation.data.iloc[:, 4:9].round().clip(-2, 2)
        return simulation

    answered, wrong = record(map(rounded, range(25)))
    assert answered.sum() > 10
    assert wrong.sum() <= binom.ppf(0.995, answered.sum(), 0.05)


def test_on_the_mouse_data_the_seed_changes_nothing(reference_data):
    mice = pd.read_csv(reference_data("mice/micedata.csv"))
    roles = {"outcome": "y", "treatments": list(mice.columns[1:18])}
    first, second = (pc.select_proxies(mice, **roles, seed=seed) for seed in (0, 1))
    pd.testing.assert_frame_equal(first.tidy(), second.tidy())
    assert first.n_confounders == second.n_confounders
    assert first.diagnostics["hidden_confounders"].p_value > 0.01


def test_confounding_that_differs_by_sex_gets_no_effect():
    alike, unlike = (pc.select_proxies(each.data, **each.roles) for each in (by_sex(2, gap=0), by_sex(2, gap=0.6)))
    assert alike.tidy().estimate[0] == pytest.approx(0.5, abs=0.06)
    assert "a slope that varies with the covariates" in unlike.tidy().reason[0]
