"""Numbers and effects in words, for every place that shows them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..inference.intervals import WHOLE_LINE, ConfidenceSet, Inference
from .effects import Effect

SIGNIFICANT_DIGITS = 4
# Sizes outside these are written with an exponent.
POSITIONAL = (1e-5, 1e12)
# Smaller p-values are shown as a bound: no approximation here is good that far out.
SMALLEST_P = 0.001
# What anyone would do with the proxies: regress on them, beside the covariates.
ADJUSTED_LABEL = "Ordinary adjustment"


def printable(text: str) -> str:
    """Spell out control characters, so that a label can never act on the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def number(value: float) -> str:
    if math.isnan(value):
        return "-"
    if math.isinf(value):
        return "inf" if value > 0 else "-inf"
    return f"{value:,.0f}" if 10**SIGNIFICANT_DIGITS <= abs(value) < 1e12 else f"{value + 0.0:.{SIGNIFICANT_DIGITS}g}"


def alike(size: float, digits: int = SIGNIFICANT_DIGITS) -> Callable[[float], str]:
    """Writes numbers with the decimals that give one of this `size` so many digits."""
    if not POSITIONAL[0] <= size < POSITIONAL[1]:
        return lambda value: f"{value + 0.0:.{digits - 1}e}" if size > 0 and math.isfinite(value) else number(value)
    decimals = max(digits - 1 - math.floor(math.log10(size)), 0)

    def show(value: float) -> str:
        comma = "," if abs(value) >= 10**SIGNIFICANT_DIGITS else ""
        # The sign of a bound that rounds to zero says whether the interval holds zero.
        return f"{value + 0.0:{comma}.{decimals}f}" if abs(value) < POSITIONAL[1] else number(value)

    return show


def digits_for(inference: Inference) -> Callable[[float], str]:
    """Writes an estimate and its bounds with equal decimals, and enough of them to tell the three apart."""
    estimate = inference.estimate if math.isfinite(inference.estimate) else 0.0
    reaches = [abs(end - estimate) for piece in inference.confidence_set for end in piece if math.isfinite(end)]
    reach, size = min(reaches, default=0.0), abs(estimate)
    if reach < size * 1e-9:  # an exact answer
        return alike(size)
    # An estimate near zero takes its digits from the margin, which always keeps two.
    return alike(min(max(size, reach), 100 * reach))


def p_value(value: float) -> str:
    return "-" if math.isnan(value) else f"<{SMALLEST_P}" if value < SMALLEST_P else f"{value:.3f}"


def p_equals(value: float) -> str:
    """A p-value within a sentence."""
    return f"p<{SMALLEST_P}" if value < SMALLEST_P else f"p={p_value(value)}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def in_words(names: Sequence[str], most: int = 6) -> str:
    """Names as in a sentence: "a, b and c"."""
    shown = list(names) if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join([", ".join(shown[:-1]), shown[-1]]) if len(shown) > 1 else "".join(shown)


def interval(pieces: ConfidenceSet, show: Callable[[float], str] | None = None) -> str:
    if pieces == WHOLE_LINE:
        return "any value"
    show = show or digits_for(Inference((pieces.low + pieces.high) / 2, confidence_set=pieces))
    return " or ".join(f"{show(low)} to {show(high)}" for low, high in pieces) or "-"


def level(alpha: float) -> str:
    return f"{100 * (1 - alpha):g}%"


def with_interval(inference: Inference, lead: str = "") -> str:
    show = digits_for(inference)
    return f"{show(inference.estimate)} ({lead}{interval(inference.confidence_set, show)})"


def cell(value: Any) -> str:
    if isinstance(value, ConfidenceSet):
        return interval(value)
    return "" if value is None else number(value) if isinstance(value, float) else str(value)


def label(effect: Effect) -> str:
    """A row's name in a table or a plot."""
    if effect.label is not None:
        return effect.label
    if effect.is_level:
        among = effect.estimand.removeprefix("mean")
        name = f"mean {effect.outcome}{among} if {effect.treatment}={effect.contrast}"
    else:
        name = effect.term if effect.contrast is None else f"{effect.term}: {effect.contrast}"
        name += {"ate": "", "att": ", among the treated"}.get(effect.estimand, f", {effect.estimand}")
    return name if effect.group is None else f"{name}, {effect.group}"


def topic(effects: Sequence[Effect]) -> str:
    treatments, outcomes = (
        in_words(list(dict.fromkeys(filter(None, names))), most=3)
        for names in zip(*((effect.treatment, effect.outcome) for effect in effects), strict=True)
    )
    return f"What is the effect of {treatments} on {outcomes}?"


def question(effect: Effect) -> str:
    kind = {"ate": "The average effect", "att": "Among the treated, the effect"}.get(
        effect.estimand, f"The {effect.estimand} effect"
    )
    contrast = "" if effect.contrast is None else f" ({effect.contrast})"
    scale = "" if effect.scale == "difference" else f", as the {effect.scale.replace('-', ' ')},"
    return f"{kind} of {effect.treatment}{contrast} on {effect.outcome}{scale}"


def headline(effect: Effect, alpha: float, crude_label: str) -> str:
    own = effect.inference
    found = with_interval(own, f"{level(alpha)} interval ")
    if math.isnan(own.estimate):
        sentence = f"{question(effect)} is not identified: {(effect.reason or 'no estimate').rstrip('.')}."
    elif own.confidence_set.bounded:
        sentence = f"{question(effect)} is {found}."
    else:
        sentence = f"{question(effect)} is not pinned down by these data: the estimate is {found}."
    if effect.crude is not None and not math.isnan(effect.crude.estimate):
        sentence += f" {crude_label}: {with_interval(effect.crude)}."
    if effect.adjusted is not None and not math.isnan(effect.adjusted.estimate):
        sentence += f" With the proxies as ordinary covariates: {with_interval(effect.adjusted)}."
    return sentence


def effect_rows(effects: Sequence[Effect], alpha: float, crude_label: str) -> list[list[str]]:
    """A table of effects as text, its header first."""
    comparators = {crude_label: [e.crude for e in effects], ADJUSTED_LABEL: [e.adjusted for e in effects]}
    comparators = {name: found for name, found in comparators.items() if any(found)}
    rows = [["", "Estimate", "Std. error", f"{level(alpha)} interval", "p-value", *comparators]]
    for effect, *others in zip(effects, *comparators.values(), strict=True):
        own = effect.inference
        show = digits_for(own)
        numbers = [show(own.estimate), show(own.std_error), interval(own.confidence_set, show), p_value(own.p_value)]
        rows.append([label(effect), *numbers, *(show(other.estimate) if other else "-" for other in others)])
    return rows


def reasons(effects: Sequence[Effect]) -> list[str]:
    """Why rows have no estimate, or an unusual one: each reason once, with the rows that it is for."""
    rows: dict[str, list[str]] = {}
    for effect in effects:
        if effect.reason:
            rows.setdefault(effect.reason, []).append(label(effect))
    return [f"{in_words([f'[{name}]' for name in names], most=3)} {reason}" for reason, names in rows.items()]
