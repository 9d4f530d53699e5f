import numpy as np
import pytest

import proxicausal as pc
from benchmarks.families.epidemiology import nested_two_stage_fits
from validation.families.mediation import pathways


def fit(simulation, data=None, **keywords):
    return pc.proximal_mediation(simulation.data if data is None else data, **simulation.roles | keywords)


def test_the_published_estimator_is_four_two_stage_fits_and_its_total_is_the_g_formula():
    simulation = pc.datasets.mediated_effect(1000)
    found, means = fit(simulation, safeguards="none").tidy(), nested_two_stage_fits(simulation)
    assert list(found.term) == ["direct", "indirect", "total"]
    np.testing.assert_allclose(found.estimate, [*np.diff(means), means[2] - means[0]])
    roles = {role: names for role, names in simulation.roles.items() if role != "mediator"}
    total = pc.proximal(simulation.data, **roles, safeguards="none").tidy()
    np.testing.assert_allclose(found.iloc[2][["estimate", "std_error"]].to_list(), total.iloc[0, 1:3].to_list())


def test_the_errors_are_those_of_the_infinitesimal_jackknife():
    simulation = pc.datasets.mediated_effect(300)
    data, step = simulation.data.assign(group=np.arange(300) % 10), 1e-6
    plain = fit(simulation, data, cluster="group", safeguards="none").tidy()
    nudged = (data.assign(k=1 + step * (data.group == group)) for group in range(10))
    moved = [fit(simulation, each, weights="k", safeguards="none").tidy().estimate for each in nudged]
    slopes = (np.array(moved) - plain.estimate.to_numpy()) / step
    np.testing.assert_allclose(plain.std_error, np.sqrt((slopes**2).sum(axis=0) * 10 / 9), rtol=1e-3)


@pytest.mark.parametrize("outcome", ["products", "curves"])
def test_the_safeguards_mend_what_a_line_in_the_mediator_misses(outcome):
    simulation = pathways(0, 20_000, outcome=outcome)
    truth = np.array(list(simulation.truth.values()))
    default, plain = (fit(simulation, safeguards=each).tidy() for each in ("default", "none"))
    assert np.abs((default.estimate - truth) / default.std_error).max() < 3
    assert np.abs((plain.estimate - truth) / plain.std_error).max() > 3


def test_several_mediators_text_and_ratios():
    simulation = pathways(0, 4000, mediator="binary", outcome="binary")
    data = simulation.data.assign(m=lambda d: d.m.map({0: "no", 1: "yes"}), other=np.resize(list("abc"), 4000))
    data["a"] = np.where(data.index % 7 == 0, "other", data.a.map({0: "control", 1: "drug"}))
    found = fit(simulation, data, mediator=["m", "other"], scale="ratio", contrast=("control", "drug")).tidy()
    assert found.estimate[0] * found.estimate[1] == pytest.approx(found.estimate[2])
    assert (found.conf_low > 1).all()
    with pytest.raises(pc.DataError, match="Choose them with contrast"):
        fit(simulation, data)
    with pytest.raises(pc.DataError, match="Cut the dose"):
        fit(simulation, data.assign(a=np.sin(data.index)))


def test_mediators_that_the_arms_do_not_share_bound_nothing():
    simulation = pathways(0, shift=4)
    assert fit(simulation).diagnostics["mediator_overlap"].statistic > 0.5
    assert not fit(simulation).confidence_set.bounded
    assert 1 in fit(simulation, safeguards="no-mediator-weights").confidence_set


def test_irrelevant_proxies_bound_nothing():
    assert not fit(pc.datasets.mediated_effect(strength=0)).confidence_set.bounded
