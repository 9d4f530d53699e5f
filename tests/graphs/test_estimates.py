import itertools
import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest

import proxicausal as pc
from proxicausal.cli import main
from proxicausal.datasets.graphs import graph_example
from validation.families.graphs import clustered_survey, fine_proxies, three_level_proxies

PROXIMAL = "dag { U [latent] A [exposure] Y [outcome]; U -> {Z W A Y}; Z -> A; W -> Y; A -> Y }"
BACK_DOOR = "dag { A [exposure] Y [outcome]; X -> {A Y}; A -> Y }"
NUMBERS = ["estimate", "std_error", "conf_low", "conf_high", "crude_estimate"]


def chance(value, probability):
    return probability if value else 1 - probability


def population(w_slope=0.6):
    """p(Y = 1 | do(A)) is 0.3 and 0.6."""
    rows = [
        {"Z": z, "W": w, "A": a, "Y": y}
        | {
            "p": chance(z, 0.2 + 0.6 * u)
            * chance(w, 0.1 + w_slope * u)
            * chance(a, 0.2 + 0.4 * u + 0.2 * z)
            * chance(y, 0.1 + 0.4 * u + 0.2 * a + 0.2 * u * a)
            / 2
        }
        for u, z, w, a, y in itertools.product((0, 1), repeat=5)
    ]
    table = pd.DataFrame(rows).groupby(list("ZWAY"), as_index=False).sum()
    return table.assign(people=(table["p"] * 1e6).round().astype(int))


def three_level_population():
    """A hidden node with three levels, and an effect of 0.2."""
    rows = [
        {"Z": z, "W": w, "A": a, "Y": y}
        | {
            "p": (0.1 + 0.7 * (z == u))
            * (0.2 + 0.4 * (w == u))
            * chance(a, 0.2 + 0.2 * u + 0.1 * z)
            * chance(y, 0.1 + 0.2 * a + 0.5 * (u == 1))
        }
        for u, z, w, a, y in itertools.product(range(3), range(3), range(3), (0, 1), (0, 1))
    ]
    table = pd.DataFrame(rows).groupby(list("ZWAY"), as_index=False).sum()
    return table.assign(people=(table["p"] * 1e6).round().astype(int))


def numbers(result):
    return result.tidy()[NUMBERS].to_numpy()


@pytest.mark.parametrize("keywords", [{"weights": "p"}, {"counts": "people"}])
def test_the_hand_worked_population(keywords):
    table = pc.identify(PROXIMAL).estimate(population(), **keywords).tidy()
    assert np.allclose(table["estimate"], [0.3, 0.3, 0.6], rtol=0, atol=1e-9)
    assert np.allclose(table["crude_estimate"], [0.56, 0.196, 0.756], rtol=0, atol=1e-9)


@pytest.mark.parametrize("keywords", [{"weights": "p"}, {"counts": "people"}])
@pytest.mark.parametrize("levels", [None, {"U": 3}, {"U": 3, "Z": 3, "W": 3}])
def test_the_data_say_how_many_levels_there_are(keywords, levels):
    result = pc.identify(PROXIMAL, levels=levels).estimate(three_level_population(), **keywords)
    assert result.tidy()["estimate"][0] == pytest.approx(0.2, abs=1e-9)
    assert result.details["hidden_levels"] == [3]


def test_declared_levels_that_the_data_refute_leave_no_interval():
    result = pc.identify(PROXIMAL, levels={"U": 2}).estimate(three_level_population(), counts="people")
    assert result.confidence_set == ((-math.inf, math.inf),)
    assert result.diagnostics["hidden_levels"].concern


def test_a_hidden_level_that_one_proxy_cannot_show_leaves_no_interval():
    data = three_level_population().assign(W=lambda table: table["W"] == 0)
    assert not pc.identify(PROXIMAL).estimate(data, counts="people").confidence_set.bounded


def test_adjustment_has_the_textbook_standard_error():
    data = graph_example("back-door").data
    means = data.groupby(["A", "X"])["Y"].mean()
    treated, untreated = (data["X"].map(means[arm]) for arm in (1, 0))
    propensity = data.groupby("X")["A"].transform("mean")
    scores = treated - untreated + data["A"] * (data["Y"] - treated) / propensity
    scores -= (1 - data["A"]) * (data["Y"] - untreated) / (1 - propensity)
    found = numbers(pc.identify(BACK_DOOR).estimate(data))[0]
    assert found[:2] == pytest.approx([scores.mean(), scores.std(ddof=0) / math.sqrt(len(data))], rel=1e-10)


@pytest.mark.parametrize("name", ["napkin", "proximal-front-door", "two-periods"])
def test_standard_errors_match_finite_differences(name):
    simulation = graph_example(name, 20_000)
    plan, cells = pc.identify(**simulation.roles), simulation.data.value_counts().reset_index(name="n")

    def estimate(weights):
        return plan.estimate(cells.assign(w=weights), counts="n", weights="w").effects[0].inference.estimate

    slopes = np.array([(estimate(1 + 1e-6 * step) - estimate(1.0)) / 1e-6 for step in np.eye(len(cells))])
    reported = plan.estimate(simulation.data).effects[0].inference.std_error
    assert reported == pytest.approx(math.sqrt(np.sum(slopes**2 / cells["n"])), rel=1e-4)


def test_one_bridge_agrees_with_two_stage_least_squares_in_each_arm():
    data = graph_example("proximal").data
    linear = pc.proximal(data, outcome="Y", treatment="A", treatment_proxies="Z", outcome_proxies="W")
    assert numbers(pc.identify(PROXIMAL).estimate(data))[0, :2] == pytest.approx(numbers(linear)[0, :2], rel=1e-8)


@pytest.mark.parametrize(
    "simulate",
    [
        lambda seed: graph_example("proximal-front-door", seed=seed),
        lambda seed: three_level_proxies(seed, hidden_levels=2),
        clustered_survey,
    ],
)
def test_intervals_cover(simulate):
    runs, covered = 250, 0
    for seed in range(runs):
        simulation = simulate(seed)
        covered += simulation.effect in pc.identify(**simulation.roles, data=simulation.data).result.confidence_set
    assert abs(covered / runs - 0.95) < 3 * math.sqrt(0.95 * 0.05 / runs)


def test_a_nearly_singular_table_gives_unbounded_sets_that_cover():
    simulations = [graph_example("proximal", seed=seed, strength=0.03) for seed in range(60)]
    plan = pc.identify(**simulations[0].roles)
    results = [plan.estimate(simulation.data) for simulation in simulations]
    assert sum(simulations[0].effect in result.confidence_set for result in results) >= 55
    assert sum(not result.confidence_set.bounded for result in results) >= 50
    assert all(result.diagnostics["proxy_strength"].concern for result in results)


def test_intervals_allow_for_the_bias_of_proxies_with_many_levels():
    simulations = [fine_proxies(seed, parts=4) for seed in range(25)]
    found = [pc.identify(**each.roles).estimate(each.data).effects[0].inference for each in simulations]
    truth, middles = simulations[0].effect, [(own.confidence_set.low + own.confidence_set.high) / 2 for own in found]
    assert sum(truth in own.confidence_set and own.confidence_set.bounded for own in found) >= 23
    assert abs(np.nanmean(middles) - truth) < 0.6 * (np.mean([own.estimate for own in found]) - truth)


def test_counts_order_labels_and_the_scale_of_weights_change_nothing():
    simulation = graph_example("proximal")
    plan, data = pc.identify(**simulation.roles), simulation.data
    expected = numbers(plan.estimate(data))
    labelled = data.assign(
        A=data["A"].map({0: "placebo", 1: "drug"}), Y=data["Y"] == 1, Z=data["Z"].map({0: "b", 1: "a"})
    )
    for result in (
        plan.estimate(data.value_counts().reset_index(name="n"), counts="n"),
        plan.estimate(data.iloc[::-1, ::-1].assign(w=7.5), weights="w"),
        plan.estimate(labelled),
        pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(plan)).estimate(data))),
    ):
        assert np.allclose(numbers(result), expected, rtol=1e-9)


def test_contrasts_scales_and_levels_of_confidence():
    plan, data = pc.identify(PROXIMAL), population()
    assert numbers(plan.estimate(data, counts="people", contrast=(1, 0)))[0, 0] == pytest.approx(-0.3)
    assert numbers(plan.estimate(data, counts="people", scale="ratio"))[0, 0] == pytest.approx(2)
    assert numbers(plan.estimate(data, counts="people", scale="odds-ratio"))[0, 0] == pytest.approx(3.5)
    estimate, std_error, _, high, _ = numbers(plan.estimate(data, counts="people", alpha=0.1))[0]
    assert (high - estimate) / std_error == pytest.approx(1.645, abs=0.01)

    simulation = graph_example("two-periods", None)
    plan, law = pc.identify(**simulation.roles), simulation.truth["law"][..., 1]
    for contrast, expected in (
        (None, law[1, 1] - law[0, 0]),
        ((1, 0), law[0, 0] - law[1, 1]),
        (((0, 1), (1, 0)), law[1, 0] - law[0, 1]),
        (("0:1", "1:0"), law[1, 0] - law[0, 1]),
    ):
        assert numbers(plan.estimate(simulation.data, weights="probability", contrast=contrast))[0, 0] == pytest.approx(
            expected
        )


def test_an_outcome_of_labels_has_an_effect_on_each():
    data = graph_example("back-door").data
    data["Y"] = np.array(["home", "hospital", "hospice"])[data["Y"] * (1 + data.index % 2)]
    table = pc.identify(BACK_DOOR).estimate(data).tidy().query("estimand == 'ate'")
    assert list(table["outcome"]) == ["Y=home", "Y=hospice", "Y=hospital"]
    assert table["estimate"].sum() == pytest.approx(0, abs=1e-12)


def test_an_effect_that_the_graph_rules_out_is_zero_and_says_why():
    row = pc.identify("X -> {A Y}", treatment="A", outcome="Y").estimate(graph_example("back-door").data).tidy().iloc[0]
    assert (row["estimate"], row["conf_low"], row["conf_high"]) == pytest.approx((0, 0, 0))
    assert "no directed path" in row["reason"]


def test_an_empty_stratum_matters_only_if_the_answer_needs_it():
    data = graph_example("back-door").data
    plan = pc.identify("{X X2} -> {A Y}; A -> Y", treatment="A", outcome="Y")
    nested = data.assign(X2=data["X"] * (data.index % 2))
    assert plan.estimate(nested).confidence_set.bounded
    third_arm = nested.assign(A=np.where((data["X"] == 0) & (data.index % 5 == 0), 2, data["A"]))
    assert plan.estimate(third_arm, contrast=(0, 1)).confidence_set.bounded
    with pytest.raises(pc.NotIdentifiedError, match=r"No row has X=1, X2=\d, A=2"):
        plan.estimate(third_arm)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data.query("not (X == 1 and A == 0)"), "No row has A=0, X=1"),
        (lambda data: data.query("not (X == 0 and A == 1 and W == 1)"), "A=1, X=0, the rows hold 1 level of W"),
    ],
)
def test_a_stratum_that_cannot_be_bridged_is_named(spoil, message):
    simulation = graph_example("proximal")
    with pytest.raises(pc.NotIdentifiedError, match=message):
        pc.identify(**simulation.roles).estimate(spoil(simulation.data))


def test_other_refusals():
    plan, data = pc.identify(PROXIMAL), graph_example("proximal").data
    with pytest.raises(pc.NotIdentifiedError, match=r"stratum A=\d, the table of W by Z is singular"):
        plan.estimate(population(w_slope=0), weights="p")
    with pytest.raises(pc.NotIdentifiedError, match=r"No plan found.*too few proxy levels.*Z 2"):
        pc.identify(PROXIMAL, levels={"U": 3, "Z": 3, "W": 3}).estimate(data)
    with pytest.raises(pc.NotIdentifiedError, match="No plan found"):
        pc.identify("A -> Y <-> A", treatment="A", outcome="Y").estimate(data)
    for table, keywords, message in (
        (data.drop(columns="W"), {}, "'W', which is not a column"),
        (data.assign(A=1), {}, "'A' is 1"),
        (data.assign(Y=np.arange(len(data)) % 200), {}, "200 different values"),
        (data.assign(Y=np.arange(len(data)) / 7), {}, "'Y' has too many numbers"),
        (data.assign(Y=data["Y"].astype(object).mask(data.index == 3, "pending")), {}, "pending"),
        (data.assign(Z=data["W"]), {}, "copies"),
        (data, {"contrast": (0, 2)}, "no value 2"),
        (data, {"alpha": 95}, "alpha"),
        (data, {"scale": "log"}, "scale"),
    ):
        with pytest.raises(pc.DataError, match=message):
            plan.estimate(table, **keywords)


def test_the_report_shows_a_call_that_repeats_the_estimate(tmp_path):
    data = population()
    result = pc.identify(PROXIMAL).estimate(data, counts="people")
    names = {"pc": pc, "data": data}
    exec(result.call.code(), names)
    assert np.array_equal(numbers(names["fit"]), numbers(result))
    result.report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("<img") == 3  # with the plot of overlap


def test_names_cannot_become_markup_or_terminal_codes():
    plan = pc.identify('"<b>$x^\x1b" -> {A Y}; A -> Y', treatment="A", outcome="Y")
    assert "<b>" not in plan._repr_html_()
    assert "\x1b" not in str(plan) + plan.summary()
    plan.plot().figure.canvas.draw()


def test_the_command_takes_text_or_a_file_and_estimates_from_data(tmp_path, capsys):
    edges, roles = "dag { U -> {Z W A Y}; Z -> A -> Y }", ["--treatment", "A", "--outcome", "Y", "--hidden", "U"]
    (tmp_path / "graph.txt").write_text(edges)
    population().to_csv(tmp_path / "table.csv", index=False)

    assert main(["identify", edges, *roles, "--plot", str(tmp_path / "graph.png")]) == 0
    assert "Fix A by a bridge over the hidden U" in capsys.readouterr().out
    assert (tmp_path / "graph.png").stat().st_size > 5000

    estimating = ["--data", str(tmp_path / "table.csv"), "--counts", "people", "--contrast", "1,0", "--json"]
    assert main(["identify", str(tmp_path / "graph.txt"), *roles, *estimating]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["found"]
    assert found["effects"][0]["estimate"] == pytest.approx(-0.3)

    choice = ["--treatment-proxies", "W", "--outcome-proxies", "Z", "--levels", "U=3", "--json"]
    assert main(["identify", edges, *roles, *choice]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["found"], found["effects"]) == (False, [])
    assert found["proxy_check"]["violations"][0]["path"] == "A <- Z"

    assert main(["identify", "dag { A -> ", *roles]) == 2
    assert "line 1 of the graph" in capsys.readouterr().err


def test_an_arm_without_events_keeps_the_rule_of_three():
    data = pd.DataFrame({"A": [0, 1, 1], "Y": [0, 0, 1], "people": [500, 490, 10]}).loc[[0, 0, 1, 1, 2]]
    result = pc.identify("A -> Y", treatment="A", outcome="Y").estimate(data, counts="people")
    upper = result.distribution().query("treatment == 0 and outcome == 1").conf_high.item()
    assert upper == pytest.approx(3 / 1000, rel=0.01)
