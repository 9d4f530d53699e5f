"""How far a linear bridge's conclusion depends on its proxies being valid."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import combinations, product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...data import Data, Rows, columns_of
from ...errors import DataError, NotIdentifiedError
from ...inference.intervals import Inference
from ...results import Effect, Result
from ...results.call import files_among
from ...results.wording import level, number
from . import METHODS
from .api import read_rows
from .linear import GFormula, TwoStageLeastSquares
from .linear.violations import Violation, violations
from .question import Question

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# With more choices of proxies than this, only those that leave one out are fitted.
MAX_CHOICES = 50
# Each curve runs this far past the violation that cancels the estimate, so that the crossing shows.
CURVE_REACH = 1.25
# ... but no further than this many standard deviations, beyond which no violation is credible.
LARGEST_STANDARD_VIOLATION = 2.0
CURVE_POINTS = 41
TIPPING_POINTS = "Violations that would overturn the conclusion"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Sensitivity(Result):
    """`tidy()` has the estimate under each choice of proxies, the fit's own first.

    Attributes:
        curves: The effect and its interval along a range of sizes for each violation.
    """

    curves: pd.DataFrame

    @property
    def tipping_points(self) -> pd.DataFrame:
        """For each forbidden effect, the size at which the interval, and the estimate, reach zero."""
        return self.tables[TIPPING_POINTS].copy()

    def headline(self) -> str:
        nearest = self.tipping_points.sort_values("standardised", key=abs).iloc[0]
        if nearest["interval_reaches_zero"] == 0:
            return f"{super().headline()} The interval holds zero even with no violation."
        return (
            f"{super().headline()} Its interval would reach zero if {nearest['violation']} by "
            f"{number(nearest['interval_reaches_zero'])} a unit; the association that the data show between "
            f"them is {number(nearest['observed_association'])}."
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The effect against the size of each violation."""
        from ...presentation import plots

        ax = plots.axes(ax)
        # An infinite bound would leave its band undrawn, so it is put at the edge of the plot.
        values = self.curves[["estimate", "conf_low", "conf_high"]].to_numpy()
        finite = np.append(values[np.isfinite(values)], 0)
        margin = 0.05 * np.ptp(finite)
        edges = finite.min() - margin, finite.max() + margin
        for i, (name, curve) in enumerate(self.curves.groupby("violation", sort=False)):
            colour, sizes = plots.PALETTE[i % len(plots.PALETTE)], curve["standardised"]
            ax.plot(sizes, curve["estimate"], color=colour, label=plots.plain(str(name)))
            low, high = (curve[bound].clip(*edges) for bound in ("conf_low", "conf_high"))
            ax.fill_between(sizes, low, high, color=colour, alpha=0.15, linewidth=0)
        ax.set_ylim(*edges)
        for draw in (ax.axhline, ax.axvline):
            draw(0, color=plots.GUIDE, linewidth=0.8, linestyle="--")
        ax.set_xlabel("Size of the violation, in standard deviations")
        ax.set_ylabel(plots.plain(f"Effect on {self.effects[0].outcome}, with {level(self.alpha)} interval", 45))
        plots.legend_above(ax)
        return ax

    def figures(self) -> dict[str, Callable[["Axes"], object]]:
        return {"If a proxy is invalid": self.plot, "Under each choice of proxies": super().plot}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"curves": self.curves}


def sensitivity(fit: Result, data: Data = None) -> Sensitivity:
    """How large a violation of a proxy's exclusion would overturn a linear bridge's conclusion.

    Two violations are tried, one at a time: a treatment proxy that affects the outcome, and a
    treatment that affects an outcome proxy. The effect is also fitted again, on the same rows,
    with each choice of proxies. All of it is on the scale of differences.

    Args:
        fit: A result of `proximal` with the method "g-formula" or "2sls".
        data: The table that was fitted. A file is read again without being named.
    """
    call = fit.call if isinstance(fit, Result) else None
    if call is None or call.function != "proximal" or fit.method not in (GFormula.name, TwoStageLeastSquares.name):
        raise DataError("sensitivity takes a result of proximal with the method 'g-formula' or '2sls'.")
    if data is None and call.source is None:
        raise DataError("A result keeps none of its rows, so give the table too: sensitivity(fit, data).")
    data = call.source if data is None else data
    reading = {key: call.arguments.get(key) for key in ("sheet", "encoding")}
    arguments = {**call.arguments, "by": columns_of(data, "by", {"by": call.arguments.get("by")}, **reading)}
    method = METHODS.choose(arguments.pop("method", fit.method))
    question = Question(**{each.name: arguments.pop(each.name) for each in fields(Question) if each.name in arguments})
    rows = read_rows(data, method, question, **arguments)
    assert isinstance(method, GFormula | TwoStageLeastSquares)
    found, before = (each.effects[0].inference for each in (method.fit(rows, question), fit))
    if not np.isclose(found.estimate, before.estimate, rtol=0, atol=1e-6 * before.std_error, equal_nan=True):
        raise DataError("These data give another estimate than the fit did. Give the table that was fitted.")

    question = replace(question, scale=None, by=())
    tried = violations(method.answer(rows, question))
    return Sensitivity(
        title=f"Sensitivity of the {fit.title[0].lower()}{fit.title[1:]}",
        method=fit.method,
        effects=tuple(_choices(method, rows, question)),
        diagnostics=fit.diagnostics,
        assumptions=("Each violation is linear, and is the only one.", *fit.assumptions),
        sample=fit.sample,
        alpha=fit.alpha,
        tables={TIPPING_POINTS: pd.DataFrame([_tipping_point(each, fit.alpha) for each in tried])},
        curves=pd.concat([_curve(each, fit.alpha) for each in tried], ignore_index=True),
        call=replace(call, then="sensitivity", inputs=call.inputs + files_among(data)),
    )


def _name(violation: Violation) -> str:
    return f"{violation.cause} affected {violation.target}"


def _tipping_point(violation: Violation, alpha: float) -> dict[str, Any]:
    size = violation.overturning(alpha)
    return {
        "violation": _name(violation),
        "interval_reaches_zero": size,
        "standardised": size / violation.standard,
        "estimate_reaches_zero": violation.cancelling,
        "observed_association": violation.observed,
    }


def _curve(violation: Violation, alpha: float) -> pd.DataFrame:
    reach = min(CURVE_REACH * abs(violation.cancelling), LARGEST_STANDARD_VIOLATION * violation.standard)
    sizes = np.linspace(-reach, reach, CURVE_POINTS)
    found = violation.at(sizes, alpha)
    return pd.DataFrame(
        {
            "violation": _name(violation),
            "size": sizes,
            "standardised": sizes / violation.standard,
            "estimate": [each.estimate for each in found],
            "conf_low": [each.confidence_set.low for each in found],
            "conf_high": [each.confidence_set.high for each in found],
        }
    )


def _subsets(parts: Sequence[Any], smallest: int) -> list[tuple[Any, ...]]:
    return [chosen for size in range(len(parts), max(smallest, 1) - 1, -1) for chosen in combinations(parts, size)]


def _choices(method: GFormula | TwoStageLeastSquares, rows: Rows, question: Question) -> Iterator[Effect]:
    roles = rows.layout.roles
    z, w = roles["treatment_proxies"], roles["outcome_proxies"]
    if (2 ** len(z) - 1) * (2 ** len(w) - 1) <= MAX_CHOICES:
        choices = list(product(_subsets(z, 1), _subsets(w, 1)))
    else:
        choices = [(some, w) for some in _subsets(z, len(z) - 1)] + [(z, some) for some in _subsets(w, len(w) - 1)[1:]]
    effect = None
    for some_z, some_w in choices:
        chosen = {"treatment_proxies": some_z, "outcome_proxies": some_w}
        layout = replace(rows.layout, roles={**roles, **chosen})
        k, m = (layout.width(role) for role in chosen)
        if isinstance(method, TwoStageLeastSquares) and k < m:
            continue
        asked = replace(question, n_confounders=question.n_confounders and min(question.n_confounders, k, m))
        try:
            effect = method.fit(replace(rows, layout=layout), asked).effects[0]
        except NotIdentifiedError as error:
            assert effect is not None  # the first choice is the fit's own
            effect = replace(effect, inference=Inference(math.nan), reason=str(error))
        names = {role: ", ".join(layout.names(role)) for role in chosen}
        yield replace(effect, label="proxies " + " | ".join(names.values()), extra=names)
