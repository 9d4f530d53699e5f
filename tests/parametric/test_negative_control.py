import json

import numpy as np
import pytest
import statsmodels.formula.api as smf

import proxicausal as pc
from proxicausal.cli import main as command_line
from proxicausal.datasets import linear_proxies

DATA = linear_proxies(500).data


def test_both_kinds_of_control_agree_with_least_squares():
    found = pc.negative_control_test(
        DATA, treatment="a", outcome="y", outcome_proxies="w1", treatment_proxies="z1", covariates="x1"
    )
    models = (smf.ols(formula, DATA).fit(cov_type="HC0") for formula in ("w1 ~ a + x1", "y ~ z1 + a + x1"))
    expected = [(model.params.iloc[1], model.bse.iloc[1]) for model in models]
    np.testing.assert_allclose(found.tidy()[["estimate", "std_error"]], expected)
    assert found.p_value < 1e-6
    assert found.headline().startswith("The covariates leave confounding")


def test_one_association_has_its_own_p_value():
    found = pc.negative_control_test(DATA, treatment="x2", outcome_proxies="w1")
    assert found.p_value == pytest.approx(found.tidy().p_value[0])
    assert found.headline().startswith("Confounding was not detected")


@pytest.mark.parametrize("clusters", [None, 25])
def test_size(clusters):
    rejected = []
    for seed in range(200):
        data = linear_proxies(400, seed=seed, outcome_proxies=3, clusters=clusters).data
        roles = {"outcome_proxies": ["w1", "w2", "w3"], "cluster": "site" if clusters else None}
        rejected.append(pc.negative_control_test(data, treatment="x2", **roles).p_value < 0.2)
    assert np.mean(rejected) == pytest.approx(0.2, abs=3 * np.sqrt(0.2 * 0.8 / 200))


def test_categories_and_the_command_line(tmp_path, capsys):
    graded = np.array(["low", "middle", "top"])[np.digitize(DATA.w1, [-1, 1])]
    DATA.assign(w1=graded, a=DATA.a.map({0: "placebo", 1: "drug"})).to_csv(tmp_path / "study.csv")
    words = ["negative-control-test", str(tmp_path / "study.csv"), "--treatment=a", "--outcome-proxies=w1", "--json"]
    assert command_line(words) == 0
    found = json.loads(capsys.readouterr().out)
    assert [(row["outcome"], row["contrast"]) for row in found["effects"]] == [
        ("w1=middle", "drug vs placebo"),
        ("w1=top", "drug vs placebo"),
    ]
    assert found["effects"][1]["estimate"] == pytest.approx(
        (graded == "top")[DATA.a == 1].mean() - (graded == "top")[DATA.a == 0].mean()
    )
    assert found["p_value"] < 0.01


@pytest.mark.parametrize(
    ("roles", "message"),
    [({"outcome": "y"}, "Name a negative control"), ({"treatment_proxies": "z1"}, "name that too")],
)
def test_missing_roles_are_named(roles, message):
    with pytest.raises(pc.DataError, match=message):
        pc.negative_control_test(DATA, treatment="a", **roles)
