"""A result that also says how the effect varies, and whom to treat."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..data import Data, listing
from ..errors import DataError
from ..inference.estimates import Estimates
from ..inference.intervals import Inference
from ..inference.rank import chi_square
from ..numerics.arrays import Array
from .curves import Curve, FittedBridge, curve_table
from .effects import Diagnostic, Diagnostics, Effect
from .heterogeneity import Heterogeneity, inherited
from .result import Axes, Figures, Result
from .wording import number, with_interval

# A report draws the curves of this many modifiers.
CURVES_DRAWN = 6


@dataclass(frozen=True)
class Rules:
    """For each of some `cuts`, the rows whose effect, predicted without them, lies above it.

    Attributes:
        sums: The mean of the effect times each such indicator, and then each indicator's mean.
    """

    cuts: Array
    sums: Estimates

    def value(self, cut: int, cost: float, sign: int) -> Estimates:
        """The share treated, and the gains over treating everyone and nobody. `sign` −1 treats those below."""
        effect, share = np.eye(2 * len(self.cuts)).reshape(2, len(self.cuts), -1)
        gains = sign * effect - cost * share
        treated, gain = (each[cut] if sign > 0 else each[0] - each[cut] for each in (share, gains))
        return self.sums.linear(np.array([treated, gain - gains[0], gain]))


@dataclass(frozen=True)
class Conditional:
    """What a fit keeps of its conditional effects, all in the user's units.

    Attributes:
        projection: The average effect, and then the slope on each of `labels` in the best linear projection.
        units: The independent rows or clusters behind it.
    """

    labels: Sequence[str]
    projection: Estimates
    units: float
    curves: Mapping[str, Curve]
    predicted: FittedBridge
    rules: Rules


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Policy(Result):
    """A rule's share treated and its gains. `gains` has the gain over treating nobody at each share."""

    cost: float
    gains: pd.DataFrame

    def question(self) -> str:
        return f"Whom to give {self.effects[0].treatment}, at a cost of {number(self.cost)}"

    def headline(self) -> str:
        share, everyone, nobody = (each.inference for each in self.effects)
        return (
            f"Treating where the predicted benefit exceeds {number(self.cost)} treats {share.estimate:.0%}. Net of "
            f"cost, that gains {with_interval(everyone)} in {self.effects[0].outcome} a person over treating "
            f"everyone, and {with_interval(nobody)} over treating nobody."
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """The gain as more are treated, in the order of their predicted benefit."""
        from ..presentation.curve_plots import policy_gains

        return policy_gains(self, ax)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"cost": self.cost, "gains": self.gains}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ConditionalEffects(Result):
    """The result of a fit with `effect_modifiers`. Everything here is for the main contrast, as a difference."""

    conditional: Conditional

    @classmethod
    def of(cls, fit: Result, conditional: Conditional) -> "ConditionalEffects":
        found = cls(**{each.name: getattr(fit, each.name) for each in fields(Result)}, conditional=conditional)
        test = found.heterogeneity()
        slopes = test.tidy().loc[1:, ["term", "estimate", "std_error", "p_value", "conf_low", "conf_high"]]
        diagnostic = Diagnostic("heterogeneity", test.statistic, test.p_value, test.verdict)
        tables = {**fit.tables, "Change in the effect for a unit of each modifier": slopes}
        return replace(found, diagnostics=Diagnostics([*fit.diagnostics, diagnostic]), tables=tables)

    def heterogeneity(self) -> Heterogeneity:
        """The best linear projection of the effect on the modifiers, and Wald's test of its slopes."""
        own, main = self.conditional, self.effects[0]
        slopes, (_, *found) = own.projection.take(slice(1, None)), own.projection.infer(self.alpha)
        effects = [
            self._row(name, each, f"Slope on {name}", "slope") for name, each in zip(own.labels, found, strict=True)
        ]
        test = (
            chi_square(slopes.values, slopes.covariance * slopes.inflation, own.units) if slopes.informative else None
        )
        average = replace(main, crude=None, adjusted=None, label="Average effect", extra={})
        return Heterogeneity.of(self, [average, *effects], test, own.predicted.layout.names("covariates"))

    def effect_curve(self, modifier: str | None = None, at: Any = None) -> pd.DataFrame:
        """The mean effect at each value of one continuous modifier, with pointwise intervals and a uniform band."""
        name = self._continuous(modifier)
        return curve_table(self.conditional.curves[name], at, self.alpha, self.seed).rename(
            columns={"treatment": "value"}
        )

    def conditional_effects(self, rows: Data) -> Array:
        """The predicted effect at each row of a table, which needs only the modifiers."""
        return self.conditional.predicted(rows)

    def policy(self, cost: float = 0.0, lower_is_better: bool = False) -> Policy:
        """Treat where the predicted benefit exceeds `cost`, in the outcome's units; valued out of sample."""
        if isinstance(cost, bool) or not isinstance(cost, numbers.Real) or not math.isfinite(cost):
            raise DataError(f"cost is {cost!r}; it must be a finite number, in the units of the outcome.")
        rules, sign = self.conditional.rules, -1 if lower_is_better else 1
        found = rules.value(int(np.searchsorted(rules.cuts, sign * cost, "right")) - 1, cost, sign)
        # The share is counted, so it is known however weak the proxies are.
        share = replace(found.take(slice(1)).plain().infer(self.alpha)[0], statistic=math.nan, p_value=math.nan)
        effects = [self._row("share_treated", share, "Share treated", "share")]
        for whom, gain in zip(("everyone", "nobody"), found.take(slice(1, None)).infer(self.alpha), strict=True):
            effects.append(self._row(f"gain_over_{whom}", gain, f"Gain over treating {whom}", "gain"))
        gains = []
        for cut in range(len(rules.cuts)):
            own = rules.value(cut, cost, sign)
            gains.append((own.values[0], *own.take([2]).infer(self.alpha)[0].estimate_and_bounds))
        table = pd.DataFrame(gains, columns=["share", "estimate", "conf_low", "conf_high"])
        table = table.drop_duplicates("share").sort_values("share", ignore_index=True)
        return Policy(
            **inherited(self, f"fit.policy({cost!r}, lower_is_better={lower_is_better!r})"),
            title="Policy",
            effects=tuple(effects),
            cost=float(cost),
            gains=table,
        )

    def plot_effect_curve(self, modifier: str | None = None, ax: Axes | None = None) -> Axes:
        from ..presentation.curve_plots import effect_curve

        return effect_curve(self, self._continuous(modifier), ax)

    def plot_conditional_effects(self, ax: Axes | None = None) -> Axes:
        """The distribution of the predicted effects among the fitted rows."""
        from ..presentation.curve_plots import predicted_effects

        return predicted_effects(self, ax)

    def figures(self) -> Figures:
        names = list(self.conditional.curves)[:CURVES_DRAWN]
        curves = {f"Effect by {name}": partial(self.plot_effect_curve, name) for name in names}
        others = {"Predicted effects": self.plot_conditional_effects, "Whom to treat": self.policy().plot}
        return super().figures() | {"Heterogeneity": self.heterogeneity().plot} | curves | others

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "effect_curves": {name: self.effect_curve(name) for name in self.conditional.curves}
        }

    def _continuous(self, modifier: str | None) -> str:
        names = list(self.conditional.curves)
        if modifier not in names and (modifier is not None or len(names) != 1):
            cure = f"name one of {listing(names)}" if names else "this fit has none. For categories, use by="
            raise DataError(f"A curve needs one continuous modifier; {cure}.")
        return names[0] if modifier is None else modifier

    def _row(self, term: str, inference: Inference, label: str, estimand: str) -> Effect:
        main = self.effects[0]
        return Effect(term, inference, None, main.outcome, main.treatment, main.contrast, estimand, label=label)
