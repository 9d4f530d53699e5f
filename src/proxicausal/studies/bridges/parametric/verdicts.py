"""A linear bridge's diagnostics, in plain sentences."""

import math

from ....equations.iv import IVInference
from ....inference.intervals import Inference
from ....inference.rank import ChiSquare
from ....results import Diagnostic
from ....results.wording import number, p_equals, plural, with_interval
from ...checks import STRONG_F

# An interval that rests on fewer rows or clusters than this is over a quarter wider for it.
FEW_UNITS = 8


def proxy_strength(judged: IVInference, bounded: bool, interacts: bool, factors: int = 1) -> Diagnostic:
    assert judged.rank is not None
    strength = judged.estimates.strength
    figures = f"F = {number(round(strength, 1))}; joint rank test {p_equals(judged.rank.p_value)}"
    if not bounded:
        verdict = f"The proxies are too weakly related to each other to bound the effect ({figures})."
        if factors > 1:
            verdict += (
                f" They must reflect {factors} distinct hidden factors; if there are fewer, use method='g-formula' "
                "with a smaller n_confounders."
            )
        elif interacts:
            verdict += " method='2sls' needs less of them, but assumes that the effect is the same for everyone."
    elif strength < STRONG_F:
        verdict = f"The proxies are weakly related to each other ({figures}); the interval is widened to allow for it."
    else:
        verdict = f"The proxies are strongly related to each other ({figures})."
    return Diagnostic("proxy_strength", judged.rank.statistic, judged.rank.p_value, verdict, strength < STRONG_F)


def few_units(units: float, unit: str) -> Diagnostic | None:
    """`units` is the effective number of rows or clusters behind the main effect."""
    if units >= FEW_UNITS:
        return None
    verdict = (
        f"The estimate rests mostly on about {plural(round(units), unit)}, as when few are treated or one has an "
        "extreme value. The standard error understates their noise, and the interval is widened to allow for it."
    )
    return Diagnostic("few_units", units, math.nan, verdict, concern=True)


def hidden_factors(
    factors: int, given: bool, test: ChiSquare | None, one_more: Inference | None, widened: bool
) -> Diagnostic:
    """`test` asks whether there are more than `factors`; `widened` says that there may be."""
    verdict = f"{plural(factors, 'hidden factor')} assumed" + (", as given." if given else ".")
    if widened and one_more is None:
        assert test is not None
        verdict = (
            f"The outcome proxies show more hidden factors ({p_equals(test.p_value)}) than the {factors} that the "
            "treatment proxies can stand for, so the effect cannot be bounded. Add a treatment proxy, or drop an "
            "outcome proxy that the treatment may affect."
        )
    elif test is None:
        verdict += " There are too few proxies to look for another."
    else:
        verdict += f" The test for another gives {p_equals(test.p_value)}."
    if one_more is not None:
        verdict += f" With {factors + 1}, the estimate is {with_interval(one_more)}."
        verdict += " The interval is widened to hold that one too." if widened else ""
    statistic, p_value = (math.nan, math.nan) if test is None else (test.statistic, test.p_value)
    return Diagnostic("hidden_factors", statistic, p_value, verdict, widened)
