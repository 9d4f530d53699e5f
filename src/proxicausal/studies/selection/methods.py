"""The six methods of `select_proxies`."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, TypeAlias

from ...errors import DataError, NotIdentifiedError
from ...numerics.arrays import Array
from ...results import Diagnostic
from ...results.wording import in_words, plural
from ...safeguards import Answer, Refit, Safeguard, Safeguards
from ...safeguards.curved_covariates import CurvedCovariates
from ...safeguards.small_samples import FewUnits, SmallSample
from ..calls import Method, require_whole
from . import candidates, gin, rank
from .candidates import Pool, Shape
from .findnc import search_triples
from .independence import Shapes
from .moments import SecondMoments
from .pooling import Acceptance
from .rules import CrossCheck, PooledSets, PowerfulSets, RuleSearch, acceptance
from .search import ProxySearch, SelectionQuery, TargetEffect
from .structure.effects import Structure, StructureSearch
from .structure.factors import adequate, best_model, count_for_rules, require_treatments, treatments_needed
from .structure.linked_factors import LinkedFactors
from .structure.model_checks import LinearOutcome, TangledTargets
from .structure.modest_effects import ModestEffects
from .structure.safeguards import AgreeingNulls, FaintConfounder, RivalModels

SetSearch: TypeAlias = Callable[[SecondMoments, Mapping[int, Pool], int, Acceptance], dict[int, TargetEffect]]

LINEAR = (
    "The treatments and the outcome are linear in one another, the covariates and the hidden confounders, "
    "with independent noises and no feedback; the outcome causes no treatment."
)
WIDESPREAD = "Every hidden confounder clearly moves many treatments. One that moves just one, or barely, is not seen."
NULLS = "At least half of the treatments have no direct effect, or else all of those that seem to have none."
PASSED = "The accepted sets are valid. A test can only fail to reject, and with few rows invalid sets pass too."
NO_BACK_DOOR = "No other treatment causes both a target and the outcome. Covariances cannot tell that from a mediator."
# FindNC tries every triple for every target: two million tests at this size.
MAX_FINDNC_TREATMENTS = 60


@dataclass(frozen=True)
class UnweightedCount(Safeguard[ProxySearch]):
    """Allow for as many confounders as the rows show without weights and clusters, which cost the count its power."""

    name = "unweighted-count"
    source = "simulations of a faint confounder under uneven weights"

    def choose(self, fit: ProxySearch) -> Refit[ProxySearch] | None:
        count = fit.query.fewest_confounders
        return Refit(fit, f"{plural(count, 'hidden confounder')} without weights or clusters") if count > 1 else None


@dataclass(frozen=True)
class CurvesFirst(CurvedCovariates):
    """The same splines, added before the search, which is too costly to run twice."""

    def choose(self, fit: Any) -> Refit[Any] | None:
        if fit.rows.as_stated() is fit.rows:
            return None
        return Refit(fit, f"a curve in {in_words(fit.curvature.names(fit.rows.layout))}")


FOR_MODELS, FOR_FEW_UNITS = (CurvesFirst(), UnweightedCount()), (SmallSample(), FewUnits())
FOR_STRUCTURE = (
    *FOR_MODELS,
    AgreeingNulls(),
    LinearOutcome(),
    TangledTargets(),
    ModestEffects(),
    FaintConfounder(),
    RivalModels(),
    *FOR_FEW_UNITS,
)
FOR_RULES = (*FOR_MODELS, PooledSets(), *FOR_FEW_UNITS)


@dataclass(frozen=True)
class SelectionMethod(Method):
    """A way to find proxies. `honours` lists "effect" if it can give direct effects as well as total ones."""

    namespace = "pc.selection"
    safeguards: ClassVar[Sequence[Safeguard[Any]]] = FOR_FEW_UNITS

    def search(self, moments: SecondMoments, query: SelectionQuery, guards: Safeguards) -> ProxySearch:
        raise NotImplementedError

    def assumptions(self, fit: ProxySearch) -> tuple[str, ...]:
        return (LINEAR, WIDESPREAD, NULLS) if isinstance(fit, StructureSearch) else (LINEAR, PASSED)

    def answer(self, moments: SecondMoments, query: SelectionQuery, guards: Safeguards) -> Answer[ProxySearch]:
        fit = self.search(moments, query, guards)
        if UnweightedCount.name in guards and moments.surveyed and query.n_confounders is None:
            plain = SecondMoments.of(moments.rows.unweighted().unclustered())
            model = best_model(plain, query, Shapes.of(plain).covariance)
            if model and model.factors > (fit.n_confounders or 1):
                fit = self.search(moments, replace(query, fewest_confounders=model.factors), guards)
        return self.applicable(fit, guards).apply(fit)

    def applicable(self, fit: ProxySearch, guards: Safeguards) -> Safeguards:
        return guards


@dataclass(frozen=True)
class StructureFirst(SelectionMethod):
    """Fit hidden factors and sparse links to the treatments, then find those with no direct effect.

    It uses covariances alone, and takes polynomial time. A total effect is given only where it is the
    same whichever way the undirected links point.
    """

    name = "structure"
    honours = ("effect", "n_confounders")
    safeguards = FOR_STRUCTURE

    def search(self, moments: SecondMoments, query: SelectionQuery, guards: Safeguards) -> ProxySearch:
        structure = _structure(moments, query.n_confounders or 1, best_model(moments, query), shapes=False)
        return StructureSearch(moments, query, structure)


@dataclass(frozen=True)
class Auto(SelectionMethod):
    """`structure`, with non-Gaussian noise used wherever it is present: to check the nulls and to direct the links.

    Where the factor model does not fit, or there are too few treatments to test it, Rule 3 is tried, which
    does not need that model. The rank rules are never used, since they accept back doors.
    """

    name = "auto"
    honours = ("effect", "n_confounders")
    safeguards = (*FOR_STRUCTURE, PooledSets(), PowerfulSets())

    def search(self, moments: SecondMoments, query: SelectionQuery, guards: Safeguards) -> ProxySearch:
        count, shape, rule = query.n_confounders or query.fewest_confounders, Shapes.of(moments), GIN()
        by_rule = shape.covariance is not None and query.effect == "total"
        if by_rule:
            require_treatments(moments, 2 * count + 1, count, "Rule 3")
        model, normality = best_model(moments, query, shape.covariance), replace(shape.normality, concern=False)
        fitting = model is not None and adequate(model)
        if by_rule and not fitting and candidates.count_sets(moments.size, rule.shapes(count)) <= rule.max_sets:
            pools = {target: candidates.whole_pool(moments, target) for target in query.targets}
            found = gin.search_gin(moments, pools, count, acceptance(rule.level, guards))
            return RuleSearch(moments, query, found, count, notes=(count_for_rules(query, model)[1], normality))
        structure = _structure(moments, count, model, shape.covariance is not None)
        return StructureSearch(moments, query, structure, notes=(normality,))

    def applicable(self, fit: ProxySearch, guards: Safeguards) -> Safeguards:
        by_structure = isinstance(fit, StructureSearch)
        return replace(guards, offered=FOR_STRUCTURE if by_structure else (*FOR_RULES, PowerfulSets()))


@dataclass(frozen=True)
class Rule(SelectionMethod):
    """A rule that is tested on many sets of proxies. As published, the first set that passes gives the estimate.

    Attributes:
        level: A set is dropped when one of its conditions is rejected at this level.
        max_sets: If a full search for every treatment would try more sets than this, each target's
            sets are drawn from a shortlist that `structure` makes.
    """

    level: float = 0.01
    max_sets: int = 250_000

    honours = ("n_confounders",)
    safeguards = (*FOR_RULES, LinearOutcome(), CrossCheck())

    def __post_init__(self) -> None:
        _require_level(self.level)
        require_whole("max_sets", self.max_sets, 1, 10_000_000)

    def shapes(self, count: int) -> Sequence[Shape]:
        raise NotImplementedError

    def run(
        self,
        moments: SecondMoments,
        query: SelectionQuery,
        guards: Safeguards,
        search_sets: SetSearch,
        features: Array | None = None,
    ) -> RuleSearch:
        """Count the confounders, and test the sets."""
        size, count = moments.size, query.n_confounders or 1
        require_treatments(moments, 1 + self.shapes(count)[0].size, count, f"the method {self.name!r}")
        model = best_model(moments, query, features)
        count, counted = count_for_rules(query, model)
        total, notes = candidates.count_sets(size, self.shapes(count)), [counted]
        guide = Structure(moments, model, features is not None) if model else None
        pools = {target: candidates.whole_pool(moments, target) for target in query.targets}
        if total > self.max_sets:
            candidates.require_short_lists(size, count, self.shapes(count), self.max_sets)
            guide = _structure(moments, count, model, features is not None, "a shortlist")
            notes.append(Diagnostic.untested("search", f"There are {total:,} sets, so only the likeliest were tried."))
            pools = {target: candidates.short_pool(guide, target, count) for target in query.targets}
        test, how = partial(search_sets, moments, pools, count), acceptance(self.level, guards)
        with_power = dict if features is None else partial(test, replace(how, pooled=True, powerful=True))
        return RuleSearch(moments, query, test(how), count, guide, with_power, notes=notes)


@dataclass(frozen=True)
class Rank(Rule):
    """Proxy-Rank: Rules 1 and 2 of Xie et al. (2024)."""

    name = "rank"

    def shapes(self, count: int) -> Sequence[Shape]:
        return list(rank.rule_shapes(count).values())

    def search(self, moments: SecondMoments, query: SelectionQuery, guards: Safeguards) -> ProxySearch:
        return self.run(moments, query, guards, rank.search_rank)

    def assumptions(self, fit: ProxySearch) -> tuple[str, ...]:
        return LINEAR, PASSED, NO_BACK_DOOR


@dataclass(frozen=True)
class GIN(Rule):
    """Proxy-GIN: Rule 3 of Xie et al. (2024), with a test of independence that is linear in the rows."""

    max_sets: int = 50_000

    name = "gin"

    def shapes(self, count: int) -> Sequence[Shape]:
        return [Shape(count, count)]

    def search(self, moments: SecondMoments, query: SelectionQuery, guards: Safeguards) -> ProxySearch:
        shape = Shapes.of(moments)
        if shape.normality.concern:
            raise NotIdentifiedError(
                f'{shape.normality.verdict} On Gaussian data every set of proxies passes Rule 3; use method="auto".'
            )
        found = self.run(moments, query, guards, gin.search_gin, shape.covariance)
        return replace(found, notes=(*found.notes, shape.normality))


@dataclass(frozen=True)
class FindNC(SelectionMethod):
    """A baseline for one confounder: average over triples of treatments that are linked to nothing else.

    Attributes:
        level: The level of each tetrad's test; by default 1/n.
    """

    level: float | None = None

    name = "findnc"
    honours = ("n_confounders",)

    def __post_init__(self) -> None:
        if self.level is not None:
            _require_level(self.level)

    def search(self, moments: SecondMoments, query: SelectionQuery, guards: Safeguards) -> ProxySearch:
        if query.n_confounders not in (None, 1):
            raise DataError(f"n_confounders is {query.n_confounders}, but 'findnc' allows for only one.")
        if moments.size > MAX_FINDNC_TREATMENTS:
            raise DataError(
                f"There are {moments.size} treatments, and 'findnc' tries every triple of at most "
                f'{MAX_FINDNC_TREATMENTS}. Use method="auto".'
            )
        require_treatments(moments, 4, 1, "a target with a triple of controls")
        return RuleSearch(moments, query, search_triples(moments, query.targets, self.level or 1 / moments.n), 1)

    def assumptions(self, fit: ProxySearch) -> tuple[str, ...]:
        return LINEAR, "There is one hidden confounder.", PASSED, NO_BACK_DOOR


@dataclass(frozen=True)
class Naive(SelectionMethod):
    """A baseline without proxies: regression on each treatment alone, or for direct effects on all of them."""

    name = "naive"
    honours = ("effect",)

    def search(self, moments: SecondMoments, query: SelectionQuery, guards: Safeguards) -> ProxySearch:
        return ProxySearch(moments, query)

    def assumptions(self, fit: ProxySearch) -> tuple[str, ...]:
        return ("Nothing but the covariates confounds a treatment and the outcome.",)


def _structure(
    moments: SecondMoments, count: int, model: LinkedFactors | None, shapes: bool, what: str = "the factor model"
) -> Structure:
    require_treatments(moments, treatments_needed(count), count, what)
    assert model is not None
    return Structure(moments, model, shapes)


def _require_level(level: object) -> None:
    if not isinstance(level, numbers.Real) or not 0 < float(level) <= 0.5:
        raise DataError(f"level is {level!r}; it must be above 0 and at most 0.5.")
