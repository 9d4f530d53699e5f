"""When the linear method may answer, and what its checks found, in plain sentences."""

from collections.abc import Mapping, Sequence

from ....errors import NotIdentifiedError
from ....inference.intervals import Inference
from ....results import Diagnostic
from ....results.wording import in_words, number, p_equals, with_interval
from .moments import EXACT_SHARE, Moments
from .slopes import OTHERS_LOADING, Slope

# Without skewness the estimate is noise, so the evidence for it must be strong.
SKEWNESS_LEVEL = 0.001
# A second skewed source biases the estimate before it is plain to see. So below the first level no
# effect is bounded, and below the second none is given.
ONE_SOURCE_LEVEL, TWO_SOURCES_LEVEL = 0.01, 1e-5
# The evidence of a first-stage F of 15 with one instrument. An irrelevant one that passes gives a
# confident wrong answer, so the usual 10 is too lenient.
STRENGTH_LEVEL = 1e-4
# The chance that any outcome of a valid model is refused because its instruments disagree.
AGREEMENT_LEVEL = 0.01
# The one-sided 0.1% point of the normal distribution.
UNEXPLAINED_Z = 3.09


def check_skewness(moments: Moments, clusters: int | None) -> list[Diagnostic]:
    """Refuse unless exactly one thing is skewed."""
    some, one = moments.any_skewness, moments.one_source
    sample = "this many rows" if clusters is None else f"{clusters:,} clusters"
    if some.p_value >= SKEWNESS_LEVEL and not moments.exact:
        raise NotIdentifiedError(
            f"The effects are not identified: the residuals show too little skewness ({p_equals(some.p_value)}, and "
            f"p<{SKEWNESS_LEVEL} is needed). The confounder is symmetric, or too weak to be seen in {sample}. "
            "With three or more outcomes of which most are unaffected, method='factor' needs no skewness."
        )
    if one.p_value < TWO_SOURCES_LEVEL:
        raise NotIdentifiedError(
            f"The effects are not identified: the skewness has more than one source ({p_equals(one.p_value)}). "
            "An error is skewed too, there is a second confounder, or some relation is not linear. "
            "Transforming a column, or a spline in a covariate, may cure it."
        )
    found = "The residuals are skewed, as the method needs" if not moments.exact else "The third moments fit exactly"
    doubt = one.p_value < ONE_SOURCE_LEVEL
    other = "Something else seems to be skewed too" if doubt else "Nothing else is seen to be skewed"
    return [
        Diagnostic("skewness", some.statistic, some.p_value, f"{found} ({p_equals(some.p_value)})."),
        Diagnostic("one_skewed_source", one.statistic, one.p_value, f"{other} ({p_equals(one.p_value)}).", doubt),
    ]


def _has_evidence(moments: Moments, slope: Slope) -> bool:
    return moments.any_skewness.p_value < SKEWNESS_LEVEL and slope.strength.p_value < STRENGTH_LEVEL


def why_unbounded(moments: Moments, slope: Slope) -> str | None:
    """Why an effect that has an estimate has no interval, if it has none."""
    if moments.one_source.p_value < ONE_SOURCE_LEVEL:
        return "Not identified: the skewness seems to have a second source, so the effect cannot be bounded."
    if not _has_evidence(moments, slope):
        return "The model fits exactly, but the rows are too few for an interval. Give a sample's size by counts."
    return None


def refusal(moments: Moments, slope: Slope, names: Sequence[str]) -> str | None:
    """Why this outcome's effect is not identified, if it is not."""
    instruments = in_words([names[k] for k in slope.instruments])
    touched = abs(slope.parts.values[OTHERS_LOADING]) > EXACT_SHARE**2
    if not touched or not (moments.exact or _has_evidence(moments, slope)):
        return (
            f"The confounder does not touch {instruments}, or too weakly for an instrument "
            f"(F = {slope.strength.statistic / slope.strength.df:.1f})."
        )
    if slope.agreement is not None and slope.agreement.p_value < AGREEMENT_LEVEL / len(names):
        return (
            f"The other outcomes give different answers ({p_equals(slope.agreement.p_value)}), {names[slope.outlier]} "
            "most of all. If two outcomes' errors are dependent, name them in dependent_pairs."
        )
    if slope.unexplained_link() > UNEXPLAINED_Z:
        return (
            f"It is tied to {instruments} by something that is not skewed: a symmetric confounder, or dependent errors."
        )
    return None


def strength(slopes: Mapping[str, Slope]) -> Diagnostic:
    name, slope = max(slopes.items(), key=lambda item: (item[1].strength.p_value, -item[1].strength.statistic))
    test, weak = slope.strength, slope.strength.p_value >= STRENGTH_LEVEL
    verdict = (
        f"The other outcomes are {'too weak as' if weak else 'strong enough as'} instruments for "
        f"{name if weak else 'each one'} (the least F is {test.statistic / test.df:.1f}, for {name})."
    )
    return Diagnostic("instrument_strength", test.statistic, test.p_value, verdict, weak)


def agreement(slopes: Mapping[str, Slope], alpha: float) -> Diagnostic:
    """The least p-value of the outcomes' own tests, with Bonferroni's correction."""
    tests = {name: slope.agreement for name, slope in slopes.items() if slope.agreement is not None}
    if not tests:
        verdict = "Not testable with one instrument an outcome; sensitivity() shows what correlated errors would do."
        return Diagnostic.untested("agreement", verdict)
    name, test = min(tests.items(), key=lambda item: item[1].p_value)
    p_value = min(1.0, test.p_value * len(tests))
    found = f"different answers for {name}" if p_value < alpha else "compatible answers"
    verdict = f"The outcomes that serve as instruments give {found} ({p_equals(p_value)})."
    return Diagnostic("agreement", test.statistic, p_value, verdict, p_value < alpha)


def asymmetry(names: Sequence[str], skewness: Sequence[Inference], alpha: float) -> Diagnostic:
    """The check of each residual alone. It has too little power to decide anything."""
    least = max(skewness, key=lambda each: each.p_value)
    clear = sum(each.p_value < alpha for each in skewness)
    values = in_words([f"{name} {number(round(each.estimate, 2))}" for name, each in zip(names, skewness, strict=True)])
    verdict = (
        f"{clear} of {len(names)} residuals are clearly skewed when taken alone ({values}). "
        "The joint tests above decide, as they have far more power."
    )
    return Diagnostic("residual_asymmetry", least.statistic, least.p_value, verdict)


def which_is_skewed(treatment: str, outcome: str, rival: Inference) -> str:
    return (
        f"The skewed part is the confounder, and the errors of {treatment} and of the outcomes are symmetric. Were it "
        f"{treatment}'s own error instead, the effect on {outcome} would be {with_interval(rival)}."
    )
