import numpy as np
import pandas as pd
import pytest

import proxicausal as pc
from validation.real.analysis import Analysis, Answer, Case, ordinary
from validation.real.confounded import confounded
from validation.real.scores import BOOSTED, ORDINARY, OURS, Score, totals


def test_lalonde_has_the_trials_answer_and_the_same_trainees():
    trial, survey = pc.datasets.lalonde(trial=True), pc.datasets.lalonde()
    assert trial.groupby("trained").earnings78.mean().diff()[1] == pytest.approx(1794, abs=0.5)
    assert survey.trained.value_counts().to_dict() == {0: 2490, 1: 185}
    pd.testing.assert_series_equal(trial.query("trained == 1").mean(), survey.query("trained == 1").mean())


def test_confounding_a_trial_keeps_its_population():
    rng = np.random.default_rng(0)
    hidden, treated = rng.standard_normal(100_000), rng.random(100_000) < 0.7
    kept = confounded(treated, hidden, rng)
    assert (hidden[kept].mean(), hidden[kept].std()) == pytest.approx((0, 1), abs=0.02)
    assert np.corrcoef(hidden[kept], treated[kept])[0, 1] > 0.5


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_ordinary_adjustment_agrees_with_the_librarys(estimand):
    study = pc.datasets.linear_proxies(3000, modification=2.0)
    analysis = Analysis(study.data, 1.0, "y", "a", ["x1", "x2"], ["z1"], ["w1"], estimand)
    own, found = analysis.fit().effects[0].adjusted, ordinary(analysis)
    assert found.estimate == pytest.approx(own.estimate)
    assert found.width == pytest.approx(own.confidence_set.high - own.confidence_set.low, rel=0.03)


def test_errors_are_compared_where_the_defaults_answer():
    def around(*estimates):
        return [Answer(each, [(each - 1.5, each + 1.5)]) for each in estimates]

    answers = {OURS: [*around(1), Answer()], ORDINARY: around(-4, 100), BOOSTED: around(2, 2)}
    scores = [Score(Case("counted", list), 0.0, answers), Score(Case("not", list, defensible=False), 50.0, answers)]
    measured = [figure.measured for figure in totals(scores)]
    assert measured[:5] == ["1 of 2 analyses, in 1 of 1 cases", "0 of 2", "2; 2", "0.25", "0.50"]
