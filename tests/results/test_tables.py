import json

import maketables
import pytest
import statsmodels.formula.api as smf

import proxicausal as pc
from proxicausal.datasets import cohort_proxies, linear_proxies, skewed_outcomes

SIMULATION = linear_proxies(500)


def fit(treatment="a", **keywords):
    data = SIMULATION.data.rename(columns={"a": treatment})
    return pc.proximal(data, **SIMULATION.roles | {"treatment": treatment}, **keywords)


def test_a_fit_shares_its_row_with_a_regression():
    ours = fit("new_drug")
    regression = smf.ols("y ~ new_drug", SIMULATION.data.rename(columns={"a": "new_drug"})).fit()
    row = maketables.ETable([regression, ours]).df.xs("new drug", level=1).iloc[0].tolist()
    assert row[0].startswith(f"{regression.params['new_drug']:.3f}")
    assert row[1].startswith(f"{ours.tidy().estimate[0]:.3f}")


def test_a_column_is_headed_by_the_risk_and_its_horizon():
    cohort, several = cohort_proxies(1000), skewed_outcomes(2000)
    fits = [
        pc.proximal(cohort.data, **cohort.roles | {"horizon": 2}),
        pc.parallel_outcomes(several.data, **several.roles),
    ]
    assert list(maketables.ETable(fits).df.columns.get_level_values(0)) == ["the risk of event=1 by time=2", "Outcomes"]


def test_names_cannot_act_in_latex_or_word():
    table = maketables.ETable([fit(r"dose_mg: 5% & \input{x} $")])
    words = "dose mg, 5 percent and /input(x) dollar"
    assert words in table.make(type="tex")
    assert words in [cell.text for row in table.make(type="docx").tables[0].rows for cell in row.cells]


@pytest.mark.parametrize("character", ["\x00", "\x07", "\x0b", "\x1b", "\x7f", "\x9b", "\n\n", "\uffff"])
def test_a_control_character_is_a_space_in_latex_and_word(character):
    data = SIMULATION.data.rename(columns={"a": f"new{character}drug", "y": f"blood{character}pressure"})
    roles = SIMULATION.roles | {"treatment": f"new{character}drug", "outcome": f"blood{character}pressure"}
    table = maketables.ETable([pc.proximal(data, **roles)])
    cells = [cell.text for row in table.make(type="docx").tables[0].rows for cell in row.cells]
    for words in ("new drug", "blood pressure"):
        assert words in table.make(type="tex")
        assert words in cells


def test_compare_gives_one_row_a_fit():
    fits = [fit(), fit(method="2sls"), fit(estimand="att")]
    compared = pc.compare(fits)
    table = compared.tidy()
    assert table.model.tolist() == ["g-formula (1)", "2sls", "g-formula (3)"]
    assert table.estimate.tolist() == [each.tidy().estimate[0] for each in fits]
    assert len(compared.plot().get_yticks()) == 3
    assert "among the treated" in compared.summary()
    assert pc.compare({"mine": fits[0]}).tidy().model.tolist() == ["mine"]


def test_differences_and_ratios_each_get_their_own_line_of_no_effect():
    data = SIMULATION.data.assign(y=lambda d: d.y + 20)
    compared = pc.compare([pc.proximal(data, **SIMULATION.roles, scale=scale) for scale in ("difference", "ratio")])
    assert [segment[0, 0] for segment in compared.plot().collections[-1].get_segments()] == [0, 1]
    assert len(compared.assumptions) == len(fit().assumptions)


def test_a_papers_table_shows_that_a_set_has_no_ends():
    simulation = linear_proxies(500, strength=0)
    table = maketables.ETable([pc.proximal(simulation.data, **simulation.roles)]).df
    assert table.xs("Confidence set", level=1).iloc[0, 0] == "any value"


@pytest.mark.parametrize("fits", [[], "g-formula", [1], None])
def test_compare_needs_results(fits):
    with pytest.raises(pc.DataError, match="list of results"):
        pc.compare(fits)


def test_json_is_strict():
    simulation = linear_proxies(500, strength=0)
    found = json.loads(pc.proximal(simulation.data, **simulation.roles).to_json(), parse_constant=pytest.fail)
    assert found["schema_version"] == 1
    assert (found["effects"][0]["conf_low"], found["effects"][0]["conf_high"]) == ("-inf", "inf")
    assert found["effects"][1]["p_value"] is None
