import json

import numpy as np
import pytest

import proxicausal as pc
from proxicausal.cli import main
from proxicausal.datasets.parallel import categorical_outcomes, many_outcomes, skewed_outcomes
from validation.families.parallel import ages_apart

SKEWED, CATEGORICAL, MANY = (
    skewed_outcomes(outcomes=4).data,
    categorical_outcomes().data,
    many_outcomes(outcomes=40).data,
)


def terms(data, **keywords):
    return list(pc.parallel_outcomes(data, **{"treatment": "x", **keywords}).tidy().term)


def test_patterns_pass_over_other_roles_and_match_a_column_once():
    assert terms(SKEWED, outcomes="*", covariates=["bs(v1, df=3)", "v2"]) == ["y1", "y2", "y3", "y4"]
    assert terms(SKEWED, outcomes=["y3", "y[1-3]"], covariates=["v1", "v2"]) == ["y3", "y1", "y2"]


def test_a_real_column_wins_over_a_pattern():
    data = SKEWED.rename(columns={"y1": "y*"})
    assert terms(data, outcomes=["y*", "y2"], covariates=["v1", "v2"]) == ["y*", "y2"]


@pytest.mark.parametrize(
    ("data", "keywords", "message"),
    [
        (CATEGORICAL, {}, "method='discrete'"),
        (CATEGORICAL, {"method": "factor"}, "method='discrete'"),
        (SKEWED, {"method": "discrete"}, "method='linear'"),
        (MANY, {}, "method='factor'"),
        (SKEWED.assign(x=SKEWED.x > 0), {}, "needs a dose.*most of them are untouched"),
        (CATEGORICAL.assign(x=SKEWED.x), {"method": "discrete"}, "is a dose"),
        (SKEWED, {"outcomes": "y1"}, "at least two"),
        (SKEWED, {"outcomes": ["y1", "y2"], "method": "factor"}, "at least three"),
        (CATEGORICAL, {"outcomes": ["y1", "y2"], "method": "discrete"}, "at least three"),
        (SKEWED, {"outcomes": "gene_*"}, "matches none"),
        (SKEWED, {"null_outcomes": "y1"}, "cannot honour null_outcomes"),
        (SKEWED, {"scale": "ratio"}, "cannot honour scale"),
        (SKEWED, {"n_confounders": 2}, "allows only one"),
        (MANY, {"method": "factor", "hidden_levels": 2}, "cannot honour hidden_levels"),
        (MANY, {"method": "factor", "n_confounders": 20}, "at most 19"),
        (MANY.assign(y2=MANY.y1 + MANY.x), {"method": "factor"}, "'y2' copies 'y1'"),
        (SKEWED, {"dependent_pairs": ("y1", "y2")}, "give pairs"),
        (SKEWED, {"dependent_pairs": [("y1", "v1")]}, "not among the outcomes"),
        (SKEWED, {"dependent_pairs": [("y1", f"y{j}") for j in (2, 3, 4)]}, "no instrument"),
        (CATEGORICAL, {"method": pc.parallel.Discrete(anchor="y9")}, "not among the outcomes"),
        (
            CATEGORICAL.assign(v=SKEWED.v1),
            {"method": pc.parallel.Discrete(adjustment="strata"), "covariates": "v"},
            "categorical covariates",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_input_names_its_cure(data, keywords, message):
    with pytest.raises(pc.DataError, match=message):
        terms(data, **{"outcomes": "y*", **keywords})


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Factor", {"fdr": 10}),
        ("Factor", {"calibrate": "yes"}),
        ("Discrete", {"starts": -1}),
        ("Discrete", {"adjustment": "none"}),
        ("Discrete", {"matching": True, "anchor": "y1"}),
    ],
)
def test_settings_are_checked(name, settings):
    with pytest.raises(pc.DataError, match=next(iter(settings))):
        getattr(pc.parallel, name)(**settings)


@pytest.mark.parametrize(
    ("data", "words", "keywords"),
    [
        (
            SKEWED,
            "--covariates v1,v2 --dependent-pairs y1,y2",
            {"covariates": ["v1", "v2"], "dependent_pairs": [("y1", "y2")]},
        ),
        (CATEGORICAL, "--method discrete --set anchor=y2", {"method": pc.parallel.Discrete(anchor="y2")}),
        (
            MANY,
            "--method factor --null-outcomes y3? --set calibrate=true",
            {"method": pc.parallel.Factor(calibrate=True), "null_outcomes": "y3?"},
        ),
    ],
    ids=["linear", "discrete", "factor"],
)
def test_the_subcommand_takes_patterns_and_settings(data, words, keywords, tmp_path, capsys):
    data.to_csv(path := tmp_path / "study.csv", index=False)
    assert main(["parallel-outcomes", str(path), "--outcomes", "y*", "--treatment", "x", "--json", *words.split()]) == 0
    found = json.loads(capsys.readouterr().out)["effects"]
    table = pc.parallel_outcomes(data, outcomes="y*", treatment="x", **keywords).tidy()
    for column in ("estimate", "std_error", "crude_estimate"):
        np.testing.assert_allclose([row[column] for row in found], table[column], rtol=1e-6)


def test_a_refusal_is_one_message_and_status_two(tmp_path, capsys):
    skewed_outcomes(skewness=0, covariates=0).data.to_csv(path := tmp_path / "study.csv", index=False)
    assert main(["parallel-outcomes", str(path), "--outcomes", "y1,y2", "--treatment", "x"]) == 2
    assert "not identified" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("data", "keywords"),
    [(SKEWED, {"covariates": ["v1", "v2"]}), (CATEGORICAL, {"method": "discrete"}), (MANY, {"method": "factor"})],
    ids=["linear", "discrete", "factor"],
)
def test_without_safeguards_the_interval_is_walds_and_one_heavy_row_widens_the_default(data, keywords):
    roles = {"outcomes": "y*", "treatment": "x", **keywords}
    plain = pc.parallel_outcomes(data, **roles, safeguards="none")
    table = plain.tidy()
    assert plain.adjustments.empty
    np.testing.assert_allclose(table.conf_high - table.estimate, 1.959964 * table.std_error, rtol=1e-6)
    heavy = pc.parallel_outcomes(data.assign(w=np.where(data.index, 1, 30)), **roles, weights="w")
    step = heavy.adjustments.set_index("name").loc["few-units"]
    assert step.conf_high_after > step.conf_high_before


def test_arms_that_do_not_overlap_bound_nothing():
    data = MANY.assign(v=np.random.default_rng(0).standard_normal(len(MANY)))
    result = pc.parallel_outcomes(
        data.assign(x=data.v > 0), outcomes="y*", treatment="x", covariates="v", method="factor"
    )
    assert not result.confidence_set.bounded
    assert "extrapolation" in result.effects[0].reason
    assert "att" not in result.effects[0].reason


@pytest.mark.parametrize("method", ["discrete", "factor"])
def test_a_covariate_on_a_curve_leaves_no_confounding(method):
    simulation = ages_apart(0, method)
    curved, straight = (
        pc.parallel_outcomes(simulation.data, **simulation.roles, safeguards=each)
        for each in ("default", "no-curved-covariates")
    )
    assert curved.adjustments.name[0] == "curved-covariates"
    assert curved.confidence_set.bounded
    assert 0 in curved.confidence_set
    assert 0 not in straight.confidence_set
    assert straight.diagnostics["linearity"].concern
