import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import proxicausal as pc
from proxicausal.datasets.parallel import categorical_outcomes
from proxicausal.studies.parallel.discrete import latent_classes as latent
from proxicausal.studies.parallel.discrete.logits import ClassRegression


def population(shape, classes=2, arms=2, strata=1, seed=0):
    """A random model's table, one row a cell, and each outcome's P(Y(x) = y). Class u favours level u."""
    rng = np.random.default_rng(seed)
    joint = rng.uniform(1, 2, (strata, arms, classes))
    joint /= joint.sum()
    chances = []
    for levels in shape:
        odds = rng.uniform(1, 2, (strata, arms, classes, levels)) + 8 * np.eye(levels)[np.arange(classes) % levels]
        chances.append(odds / odds.sum(axis=-1, keepdims=True))
    cells = list(itertools.product(range(strata), range(arms), *map(range, shape)))
    table = pd.DataFrame(cells, columns=["v", "x", *(f"y{j + 1}" for j in range(len(shape)))])
    table["p"] = [
        joint[v, x] @ np.prod([each[v, x, :, y] for each, y in zip(chances, ys, strict=True)], axis=0)
        for v, x, *ys in cells
    ]
    table["count"] = np.rint(table.p * 1e12)
    return table, [np.einsum("su,sxuy->xy", joint.sum(axis=1), each) for each in chances]


def fit(data, **keywords):
    return pc.parallel_outcomes(data, **{"outcomes": "y*", "treatment": "x", "method": "discrete", **keywords})


@pytest.mark.parametrize("multiplier", [{"counts": "count"}, {"weights": "p"}], ids=["counts", "weights"])
@pytest.mark.parametrize(
    "design",
    [
        {"shape": (2, 2, 2)},
        {"shape": (3, 3, 3), "classes": 3, "arms": 3},
        {"shape": (4, 2, 3, 2)},
        {"shape": (4, 4, 4), "classes": 4},
        {"shape": (2, 2, 2), "strata": 2},
        {"shape": (2,) * 9},
    ],
    ids=str,
)
def test_a_population_gives_the_exact_distributions(design, multiplier):
    table, truth = population(**design)
    result = fit(table, covariates="v" if "strata" in design else None, **multiplier)
    assert result.details["hidden_levels"] == design.get("classes", 2)
    np.testing.assert_allclose(result.distributions().estimate, np.concatenate(truth, axis=None), atol=1e-7)
    effects = [(each[1:] - each[0]) @ np.arange(each.shape[1]) for each in truth]
    np.testing.assert_allclose(result.tidy().estimate, np.concatenate(effects), atol=1e-7)
    assert result.confidence_set.bounded == ("counts" in multiplier)


def test_the_matrix_adjustment_alone_is_exact():
    levels, rng = latent.Levels((4, 3, 3)), np.random.default_rng(0)
    joint = latent.class_cells(levels, latent.random_parameters(levels, 1, 3, rng))[0]
    found = latent.matrix_adjustment(joint.sum(axis=0).reshape(1, 4, 3, 3), 3).reshape(3, -1)
    np.testing.assert_allclose(found[np.argsort(found[:, 0])], joint[np.argsort(joint[:, 0])], atol=1e-10)


def test_regression_on_a_covariate_is_exact_where_it_is_additive():
    x, v, *ys = np.array(list(itertools.product([0, 1], [-1, 0.5, 2], *[[0, 1]] * 3))).T
    u = np.array([[0], [1]])
    share = expit((2 * u - 1) * (x - 0.4 + 0.3 * v)) * (1 + x * (v > 0))

    def chance(j, arm):
        return expit(3 * u - 1.5 + 0.3 * (j + 1) * arm + (-0.5) ** j * v)

    p = share * np.prod([np.where(y, chance(j, x), 1 - chance(j, x)) for j, y in enumerate(ys)], axis=0)
    table = pd.DataFrame({"x": x, "v": v, "count": np.rint(1e9 * p.sum(axis=0))}).assign(y1=ys[0], y2=ys[1], y3=ys[2])
    truth = [np.sum(p * (chance(j, 1) - chance(j, 0))) / p.sum() for j in range(3)]
    np.testing.assert_allclose(fit(table, covariates="v", counts="count").tidy().estimate, truth, atol=1e-6)


def test_the_regression_has_the_derivatives_that_it_claims():
    from proxicausal.data import Role, prepare

    data = categorical_outcomes(60, levels=3, covariate="continuous").data
    names = ["y1", "y2", "y3"]
    roles = {"treatment": Role.treatment("x"), "outcomes": Role(names, "category"), "covariates": Role.covariates("v")}
    block = prepare(data, roles).collect(list(roles))
    block = block.take(block.values("treatment") == 1)
    start, direction = np.random.default_rng(0).standard_normal((2, 2, 2 * 2 + 3 * 6))
    model, above, below = (
        ClassRegression(latent.Levels((3, 3, 3)).later, 2, 1, start + step * direction) for step in (0, 1e-6, -1e-6)
    )

    def slope(value):
        return (value(above) - value(below)) / 2e-6

    assert slope(lambda each: each.likelihood(block)[0]) == pytest.approx(
        np.vdot(model.likelihood(block)[1], direction)
    )
    bend = np.einsum("xij,xj->xi", model.information(block) + model.beyond_information(block), direction)
    np.testing.assert_allclose(slope(lambda each: each.likelihood(block)[1]), -bend, atol=1e-6)
    moved = np.tensordot(direction, model.prediction_gradients(block), 2).ravel()
    np.testing.assert_allclose(slope(lambda each: each.predictions(block).sum(axis=0)), moved, atol=1e-6)


def test_the_likelihood_is_that_of_stepmix():
    pytest.importorskip("stepmix")
    from benchmarks.families.parallel import stepmix

    simulation = categorical_outcomes(925, outcomes=6)
    assert fit(simulation.data).details["log_likelihood"] == pytest.approx(stepmix(simulation), abs=1e-4)


def test_standard_errors_are_the_derivatives_in_the_counts():
    table = categorical_outcomes(5000).data.value_counts().reset_index()
    table["count"] *= 1000
    result = fit(table, counts="count").tidy()
    moves = [
        fit(table.assign(count=table["count"] + (table.index == cell)), counts="count").tidy().estimate
        - result.estimate
        for cell in table.index
    ]
    np.testing.assert_allclose(result.std_error, np.sqrt(table["count"] @ np.square(moves)), rtol=1e-3)


@pytest.mark.parametrize("design", [{}, {"levels": 3}], ids=str)
def test_intervals_cover_and_no_probability_is_negative(design):
    covered = []
    for seed in range(250):
        simulation = categorical_outcomes(925, seed=seed, **design)
        try:
            result = fit(simulation.data)
        except pc.NotIdentifiedError:
            continue
        covered.append(simulation.effect in result.confidence_set)
        chances = result.distributions()[["estimate", "conf_low", "conf_high"]].to_numpy()
        assert 0 <= chances.min() <= chances.max() <= 1
    assert len(covered) > 235
    assert abs(np.mean(covered) - 0.95) < 2.6 * np.sqrt(0.95 * 0.05 / len(covered))


@pytest.mark.parametrize("covariate", ["binary", "continuous"])
def test_covariates_are_adjusted_for(covariate):
    simulation = categorical_outcomes(20_000, covariate=covariate)
    result = fit(simulation.data, covariates="v")
    assert ("combinations" in result.assumptions[-1]) == (covariate == "binary")
    table = result.tidy()
    assert (abs(table.estimate - list(simulation.truth["effects"].values())) < 3 * table.std_error).all()
    assert table.std_error.max() < 0.025


def test_an_ambiguous_alignment_shows_the_choices_and_each_can_be_taken():
    simulation = categorical_outcomes(5000, crossing=True)
    with pytest.raises(pc.NotIdentifiedError, match=r"order on y1 is reversed.*matching=True.*anchor='y1'") as refusal:
        fit(simulation.data)
    settings = {"matching": True}, {"anchor": "y2"}, {"anchor": "y1"}
    matched, same, other = (fit(simulation.data, method=pc.parallel.Discrete(**each)) for each in settings)
    assert simulation.effect in matched.confidence_set
    assert simulation.effect not in other.confidence_set
    assert same.tidy().estimate.equals(matched.tidy().estimate)
    assert matched.diagnostics["alignment"].concern
    assert f"y1 {round(other.effects[0].inference.estimate, 3)}" in str(refusal.value)


def test_an_outcome_that_orders_nothing_cannot_anchor_but_does_no_harm_beside_three_others():
    simulation = categorical_outcomes(5000, outcomes=4, strength=(1, 0, 1, 1))
    assert simulation.effect in fit(simulation.data).confidence_set
    with pytest.raises(pc.NotIdentifiedError, match="cannot be the anchor"):
        fit(simulation.data, method=pc.parallel.Discrete(anchor="y2"))


@pytest.mark.parametrize(
    ("design", "keywords"),
    [({"strength": 0.4}, {}), ({"strength": (1, 0, 1)}, {}), ({}, {"hidden_levels": 3})],
    ids=["weak", "untouched", "too many levels"],
)
def test_outcomes_that_cannot_show_the_levels_are_refused(design, keywords):
    with pytest.raises(pc.NotIdentifiedError, match="too weakly related"):
        fit(categorical_outcomes(2000, **design).data, **keywords)


def test_a_covariate_does_not_pass_for_a_confounder():
    data = categorical_outcomes(20_000, strength=0, covariate="continuous").data
    with pytest.raises(pc.NotIdentifiedError, match="too weakly related"):
        fit(data, covariates="v")


@pytest.mark.parametrize("outcomes", [5, 10])
def test_a_direct_link_leaves_the_effects_unbounded(outcomes):
    data = categorical_outcomes(3000, outcomes=outcomes).data
    result = fit(data.assign(y5=data.y5.where(data.index % 3 > 0, data.y4)), hidden_levels=2)
    assert result.diagnostics["fit"].concern
    assert not result.confidence_set.bounded
    assert "Not identified" in result.effects[0].reason


def items(seed, confounder, n, outcomes, slope, trials=1):
    """Binomial items that the treatment does not affect."""
    rng = np.random.default_rng(seed)
    u = confounder(rng, n)
    y = rng.binomial(trials, expit(np.resize([slope, -slope], outcomes)[:, None] * u + 0.3))
    return pd.DataFrame(y.T).add_prefix("y").assign(x=rng.binomial(1, expit(1.5 * u)), v=rng.standard_normal(n))


def two_levels(rng, n):
    return rng.integers(2, size=n) - 0.5


@pytest.mark.parametrize(("n", "covariates"), [(1500, None), (8000, None), (2000, "v")])
def test_a_continuous_confounder_leaves_the_effects_unbounded(n, covariates):
    result = fit(items(0, np.random.Generator.standard_normal, n, 6, 1.5), covariates=covariates)
    assert "continuous confounder" in result.effects[0].reason
    assert result.diagnostics["fit"].concern
    assert not result.confidence_set.bounded


def test_a_level_between_two_others_is_added_when_fewer_do_not_fit():
    result = fit(items(0, lambda rng, n: rng.integers(3, size=n) - 1, 2000, 8, 1.6))
    assert result.details["hidden_levels"] == 3
    assert "fewer do not fit" in result.diagnostics["hidden_levels"].verdict
    assert result.confidence_set.bounded
    assert 0 in result.confidence_set


def test_the_test_of_fit_keeps_its_level_on_sparse_tables():
    p_values = [fit(items(seed, two_levels, 600, 8, 3)).diagnostics["fit"].p_value for seed in range(40)]
    assert abs(np.mean(p_values) - 0.5) < 3 * np.sqrt(1 / 12 / 40)


def test_standard_errors_in_a_large_table_are_the_derivatives_in_the_counts():
    table = items(0, two_levels, 2000, 5, 2.5).drop(columns="v").value_counts().reset_index()
    table["count"] *= 100
    roles = {"counts": "count", "hidden_levels": 2}
    result = fit(table, **roles).tidy()
    moves = [
        fit(table.assign(count=table["count"] + (table.index == cell)), **roles).tidy().estimate - result.estimate
        for cell in table.index
    ]
    np.testing.assert_allclose(result.std_error, np.sqrt(table["count"] @ np.square(moves)), rtol=3e-3)


def test_an_arm_in_few_clusters_widens_the_intervals():
    data = categorical_outcomes(3000).data
    row = fit(data.assign(g=np.where(data.x, data.index % 4, 4 + data.index % 40)), cluster="g").tidy().iloc[0]
    assert 3.18 < (row.conf_high - row.estimate) / row.std_error < 2 * 3.18  # t on 3 df, and each mean raised by 4 / 3


def test_labels_contrasts_and_scales():
    data = categorical_outcomes(5000, levels=3).data
    chances = fit(data).distributions().set_index(["outcome", "treatment", "level"]).estimate
    labelled = data.assign(
        x=data.x.map({0: "placebo", 1: "drug"}), **{y: "g" + data[y].astype(str) for y in data.filter(like="y")}
    )
    table = fit(labelled, contrast=("drug", "placebo"), scale="ratio").tidy().set_index("term")
    assert table.contrast.iloc[0] == "placebo vs drug"
    assert table.estimate["y2=g1"] == pytest.approx(chances["y2", "0", "1"] / chances["y2", "1", "1"])
    assert table.crude_estimate["y2=g1"] == pytest.approx(np.divide(*(data.y2 == 1).groupby(data.x).mean()))
    with pytest.raises(pc.DataError, match="odds ratio needs an outcome of 0 and 1"):
        fit(data, scale="odds-ratio")


def test_a_weighted_regression_finds_three_levels():
    simulation = categorical_outcomes(4000, levels=3, covariate="continuous")
    data = simulation.data.assign(w=np.random.default_rng(0).uniform(0.5, 2, 4000))
    result = pc.parallel_outcomes(data, **simulation.roles, weights="w")
    assert result.details["hidden_levels"] == 3
    assert result.confidence_set.bounded
    assert simulation.effect in result.confidence_set
