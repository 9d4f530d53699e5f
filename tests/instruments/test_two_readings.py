import numpy as np
import pandas as pd
import pytest

import proxicausal as pc

ROLES = {"outcome": "y", "treatment": "first", "second_reading": "second"}


def readings(signal=1.0, n=4000):
    true, first, second, noise = np.random.default_rng(0).standard_normal((4, n))
    return pd.DataFrame({"y": 2 * true + noise, "first": true + first, "second": 5 + signal * true + second})


def test_the_second_reading_undoes_the_attenuation():
    data = readings()
    fit, covariance = pc.instrumental(data, **ROLES), data.cov()["second"]
    effect = fit.effects[0]
    assert effect.inference.estimate == pytest.approx(covariance["y"] / covariance["first"])
    assert effect.inference.confidence_set.low < 2 < effect.inference.confidence_set.high
    assert effect.crude.estimate == pytest.approx(1, abs=0.1)
    assert fit.assumptions[0].startswith("No confounder is hidden")


def test_a_reading_of_nothing_bounds_nothing():
    assert not pc.instrumental(readings(0), **ROLES).confidence_set.bounded


def test_refusals():
    data = readings()
    for table, keywords, message in [
        (data, {"second_reading": None}, "Give instruments"),
        (data, {"method": "kernel"}, "needs instruments"),
        (data.assign(first=data["first"] > 0), {}, "Misclassification"),
        (data.assign(second=data["first"].round(2)), {}, "copies"),
        (data.assign(second=data["first"]), {}, r"\(second_reading\) copies"),
    ]:
        with pytest.raises(pc.DataError, match=message):
            pc.instrumental(table, **ROLES | keywords)
