import json
from dataclasses import replace

import numpy as np
import pytest

import proxicausal as pc
from proxicausal.cli import main as command_line
from proxicausal.datasets.parametric import longitudinal_proxies

STUDY = longitudinal_proxies()


def fit(data=STUDY.data, **keywords):
    return pc.proximal_longitudinal(data, **{**STUDY.roles, **keywords})


def means(result):
    return result.tidy().query("estimand == 'mean'").estimate.tolist()


def test_the_simulator_has_the_truth_that_algebra_gives():
    assert list(STUDY.truth["means"].values()) == pytest.approx([-1.949, -0.949, -0.949, 0.051])


def test_the_g_formula_is_a_chain_of_two_stage_fits():
    data = STUDY.data.assign(one=1.0)

    def bridge(target, shared, periods):
        z, w = (data.eval("both = a0 * a1")[[*shared, *(f"{kind}{t}" for t in periods)]] for kind in "zw")
        slopes = np.linalg.solve(z.T @ w, z.T @ target)
        return lambda **treatments: data.assign(**treatments).eval("both = a0 * a1")[w.columns] @ slopes

    last = bridge(data.y, ["one", "a0", "a1", "both", "x0", "x1"], (0, 1))
    expected = [bridge(last(a1=a1), ["one", "a0", "x0"], (0,))(a0=a0).mean() for a0 in (0, 1) for a1 in (0, 1)]
    assert means(fit(method="g-formula", safeguards="none")) == pytest.approx(expected)


@pytest.mark.parametrize("bridge", ["outcome", "treatment"])
def test_either_family_of_bridges_may_be_wrong(bridge):
    simulation = longitudinal_proxies(100_000)
    method = pc.bridges.DoublyRobust(**{f"omit_from_{bridge}_bridge": ["z0", "z1", "w0", "w1"]})
    found = fit(simulation.data, method=method)
    assert means(found) == pytest.approx(list(simulation.truth["means"].values()), abs=0.02)
    assert found.effects[0].crude.estimate < 1.75


@pytest.mark.parametrize("method", ["doubly-robust", "g-formula", "ipw"])
def test_three_periods(method):
    simulation = longitudinal_proxies(50_000, periods=3)
    found = pc.proximal_longitudinal(simulation.data, **simulation.roles, method=method)
    assert means(found) == pytest.approx(list(simulation.truth["means"].values()), abs=0.06)


@pytest.mark.parametrize("method", ["doubly-robust", "g-formula"])
def test_a_treatment_that_is_never_stopped(method):
    data = longitudinal_proxies(50_000).data
    continued = (data.a0 == 1) & (data.a1 == 0)
    data = data.assign(a1=data.a1 + continued, y=data.y + continued, z1=data.z1 + 0.5 * continued)
    found = fit(data, method=method)
    assert means(found) == pytest.approx([-1.949, -0.949, 0.051], abs=0.03)
    assert "1 of the 4 regimes" in found.summary()
    with pytest.raises(pc.NotIdentifiedError, match=r"0 rows follow the regime \(1, 0\)"):
        fit(data, contrast=((0, 0), (1, 0)))


def test_columns_may_be_named_again_and_redundant_proxies_are_combined():
    first, second = STUDY.roles["periods"]
    again = replace(second, covariates=["x0", "x1"], treatment_proxies=["z0", "z1"], outcome_proxies=["w0", "w1"])
    assert means(fit(periods=[first, again])) == pytest.approx(means(fit()))
    noise = np.random.default_rng(5).standard_normal((2, len(STUDY.data)))
    data = STUDY.data.assign(z2=STUDY.data.z1 + noise[0], w2=STUDY.data.w1 + noise[1])
    several = replace(second, treatment_proxies=["z1", "z2"], outcome_proxies=["w1", "w2"])
    assert means(fit(data, periods=[first, several])) == pytest.approx(means(fit()), abs=0.02)


def test_the_command_line_reads_periods_and_regimes(tmp_path, capsys):
    STUDY.data.replace({"a1": {0: "no", 1: "yes"}}).to_csv(tmp_path / "visits.csv")
    periods = [
        f"--periods=treatment=a{t}; treatment_proxies=z{t}; outcome_proxies=w{t}; covariates=x{t}" for t in (0, 1)
    ]
    words = ["proximal-longitudinal", str(tmp_path / "visits.csv"), "--outcome=y", *periods, "--json"]
    assert command_line([*words, "--contrast=(0, yes),(1, no)"]) == 0
    row = json.loads(capsys.readouterr().out)["effects"][0]
    assert row["contrast"] == "(1, no) vs (0, yes)"
    assert row["estimate"] == pytest.approx(means(fit())[2] - means(fit())[1])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"periods": STUDY.roles["periods"][:1]}, "For one, use proximal"),
        ({"periods": ["a0", "a1"]}, "list of pc.Period"),
        ({"periods": [pc.Period(treatment="a0"), pc.Period(treatment="a1")]}, "names no column"),
        ({"periods": [STUDY.roles["periods"][0], pc.Period(treatment="x1")]}, "'x1' has more"),
        ({"periods": [STUDY.roles["periods"][0], pc.Period(treatment="a1", outcome_proxies="w1")]}, "both kinds"),
        ({"contrast": (0, 1)}, "give two regimes"),
        ({"contrast": ((0, 1), (0, 1))}, "must differ"),
        ({"method": pc.bridges.InverseWeighting(by_arm=True)}, "single treatment"),
        ({"method": "2sls"}, "no method"),
    ],
)
def test_bad_input_is_named(keywords, message):
    with pytest.raises(pc.DataError, match=message):
        fit(**keywords)
