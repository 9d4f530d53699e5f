"""A fit over several periods, whose covariates are judged period by period."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ....data import Layout, Rows
from ....features.curvature import Curvature
from ....features.curves import with_curves
from ....results.wording import in_words
from ....safeguards import Refit
from ....safeguards.curved_covariates import CurvedCovariates
from ....safeguards.overlap import Extrapolation
from ..parametric.rungs import FurtherTerms
from ..question import Question
from ..weighting.fit import RegimeFit
from .histories import role_of


@dataclass(frozen=True, kw_only=True)
class CurvatureOverTime(Curvature):
    """Every period's curves and products, which are `named` by each period's own columns."""

    named: list[str]

    def names(self, layout: Layout) -> list[str]:
        return self.named


@dataclass(frozen=True, eq=False)
class SequenceFit(RegimeFit):
    """Each period's covariates are judged with that period's treatment."""

    @cached_property
    def curvatures(self) -> dict[int, tuple[Rows, Curvature]]:
        """For each period, its columns as a study of one treatment, and the terms that it is the first to want."""
        found, seen = {}, set[str]()
        for t, view in enumerate(self.as_given.whole):
            if (own := view.factors.curvature) is None:
                continue
            rows, names = view.factors.rows, own.names(view.factors.rows.layout)
            curved = tuple(each for each in own.curved if each.name not in seen)
            # The first t columns are the earlier treatments, whose products the histories' own slopes hold.
            pairs = zip(own.products, names[len(own.curved) :], strict=True)
            products = tuple(pair for pair, name in pairs if min(pair) >= t and name not in seen)
            found[t], seen = (rows, replace(own, curved=curved, products=products)), seen | set(names)
        return found

    @property
    def curvature(self) -> Curvature | None:
        found = [own for _, own in self.curvatures.values()]
        if not found:
            return None
        least = min(found, key=lambda each: each.p_value)
        return CurvatureOverTime(
            least.statistic,
            min(1.0, least.p_value * len(found)),
            tuple(variable for each in found for variable in each.curved),
            tuple(pair for each in found for pair in each.products),
            named=[name for rows, own in self.curvatures.values() for name in own.names(rows.layout)],
        )

    @cached_property
    def extrapolation(self) -> Extrapolation:
        """Earlier treatments are left out of who is alike, since one may rightly settle the next."""
        views = self.as_given.views
        return max(
            (v.factors.extrapolation(Question().estimand_in(v.factors.rows.layout)) for v in views),
            key=lambda each: each.share,
        )

    def larger(self, offered: Sequence[FurtherTerms]) -> Sequence[FurtherTerms]:
        """Only as far as the first bend, since every history fits each term again."""
        return offered[: 1 + sum(not each.bends for each in offered)]

    def among_the_treated(self) -> None:
        return None


@dataclass(frozen=True)
class CurvedHistories(CurvedCovariates):
    """A covariate's curve enters at the first period that shows it."""

    def choose(self, fit: SequenceFit) -> Refit[SequenceFit] | None:  # type: ignore[override]
        layout, fewest = fit.rows.layout, fit.problem.sizes[fit.main_positions].min()
        screened = set[str]()
        for t, (rows, own) in fit.curvatures.items():
            # Earlier treatments have slopes of their own, and earlier covariates have been screened.
            labels, role = rows.layout.labels("covariates"), role_of(t, "covariates")
            old = [j for j, label in enumerate(labels) if j < t or label in screened]
            screened |= set(labels if own.curved or own.products else ())
            larger = with_curves(rows, own.curved, fewest, own.products, unscreened=old).layout
            for part in larger.roles["covariates"][len(rows.layout.roles["covariates"]) :]:
                added = replace(part, name=f"{part.name} of period {t}")
                dropped = {(added.name, i) for name, i in larger.redundant if name == part.name}
                roles = {**layout.roles, role: (*layout.roles[role], added)}
                layout = replace(layout, roles=roles, redundant=layout.redundant | dropped)
        if layout is fit.rows.layout or fit.curvature is None:
            return None
        return Refit(fit.on(replace(fit.rows, layout=layout)), f"a curve in {in_words(fit.curvature.names(layout))}")
