"""The six methods of `select_proxies`."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ...errors import DataError, NotIdentifiedError
from ...numerics.arrays import Array
from ...progress import track
from ...results import Diagnostic
from ..calls import Method, require_whole
from . import candidates, gin, rank
from .candidates import Pool, Shape
from .findings import Finding, Question, Search
from .findnc import search_triples
from .independence import Shapes
from .moments import Moments
from .structure import factors as confounders
from .structure import fit as structure
from .structure.factors import FactorModels

LINEAR = structure.ASSUMPTIONS[0]
PASSED = "The accepted sets are valid. A test can only fail to reject, and with few rows invalid sets pass too."
NO_BACK_DOOR = "No other treatment causes both a target and the outcome. Covariances cannot tell that from a mediator."
UNCHECKED = (
    "The treatments' structure does not identify the effects, so nothing checks the rule. The rules often answer "
    'where no proxy is valid; method="auto" guards against that.'
)
# FindNC tries every triple for every target: two million tests at this size.
MAX_FINDNC_TREATMENTS = 60


@dataclass(frozen=True)
class SelectionMethod(Method):
    """A way to find proxies. `honours` lists "effect" if it can give direct effects as well as total ones."""

    namespace = "pc.selection"

    def search(self, moments: Moments, question: Question) -> Search:
        raise NotImplementedError


@dataclass(frozen=True)
class StructureFirst(SelectionMethod):
    """Fit hidden factors and sparse links to the treatments, then find those with no direct effect.

    It uses covariances alone, and takes polynomial time. A total effect is given only where it is the
    same whichever way the undirected links point.
    """

    name = "structure"
    honours = ("effect", "n_confounders")

    def search(self, moments: Moments, question: Question) -> Search:
        count = question.n_confounders or 1
        confounders.require_treatments(moments, confounders.treatments_needed(count), count, "the factor model")
        return structure.search_structure(moments, FactorModels.of(moments, question), question, shapes=False)


@dataclass(frozen=True)
class Auto(SelectionMethod):
    """`structure`, with non-Gaussian noise used wherever it is present: to check the nulls and to direct the links.

    Where the factor model does not fit, or there are too few treatments to test it, Rule 3 is tried in a
    cautious form. The rank rules are never used, since they accept back doors.
    """

    name = "auto"
    honours = ("effect", "n_confounders")

    def search(self, moments: Moments, question: Question) -> Search:
        count = question.n_confounders or 1
        shape = Shapes.of(moments)
        shapes = shape.covariance is not None
        by_rule = shapes and question.effect == "total"
        needed = 2 * count + 1 if by_rule else confounders.treatments_needed(count)
        confounders.require_treatments(moments, needed, count, "Rule 3" if by_rule else "the factor model")
        models = FactorModels.of(moments, question, shape.covariance)
        fits = models.preferred
        (count, counted), rule = confounders.count_for_rules(moments, question, fits), GIN()
        affordable = candidates.count_sets(moments.size, [gin.rule_shape(count)]) <= rule.max_sets
        if by_rule and affordable and not (fits and confounders.adequate(fits[0])):
            pools = {target: candidates.whole_pool(moments.size, target) for target in question.targets}
            found = Search(gin.search_gin(moments, pools, count, rule.level, True), count, (LINEAR, PASSED), (counted,))
        else:
            confounders.require_treatments(moments, confounders.treatments_needed(count), count, "the factor model")
            found = structure.search_structure(moments, models, question, shapes)
        return replace(found, diagnostics=(*found.diagnostics, replace(shape.normality, concern=False)))


@dataclass(frozen=True)
class Rule(SelectionMethod):
    """A rule that is tested on many sets of proxies, whose estimates are then pooled.

    The estimate is the rule's own. Its interval is widened where the treatments' structure disagrees with it.

    Attributes:
        level: A set is dropped when one of its conditions is rejected at this level.
        max_sets: If a full search for every treatment would try more sets than this, each target's
            sets are drawn from a shortlist that `structure` makes.
    """

    level: float = 0.01
    max_sets: int = 250_000

    honours = ("n_confounders",)

    def __post_init__(self) -> None:
        _require_level(self.level)
        require_whole("max_sets", self.max_sets, 1, 10_000_000)

    def shapes(self, count: int) -> Sequence[Shape]:
        raise NotImplementedError

    def test(self, moments: Moments, pools: Mapping[int, Pool], count: int) -> dict[int, Finding]:
        raise NotImplementedError

    def run(self, moments: Moments, question: Question, features: Array | None = None) -> Search:
        """Count the confounders, test the sets, and check the answers against the treatments' structure."""
        size, count = moments.size, question.n_confounders or 1
        confounders.require_treatments(moments, 1 + self.shapes(count)[0].size, count, f"the method {self.name!r}")
        fits = FactorModels.of(moments, question, features).preferred
        count, counted = confounders.count_for_rules(moments, question, fits)
        total, notes = candidates.count_sets(size, self.shapes(count)), [counted]
        if pruned := total > self.max_sets:
            candidates.require_short_lists(size, count, self.shapes(count), self.max_sets)
            confounders.require_treatments(moments, confounders.treatments_needed(count), count, "a shortlist")
            notes.append(Diagnostic.untested("search", f"There are {total:,} sets, so only the likeliest were tried."))
            if fits[-1].factors != count:
                fits = FactorModels.of(moments, replace(question, n_confounders=count), features).preferred
        guide = structure.best_structure(moments, fits[::-1], question.seed, features is not None) if fits else None
        pools = {
            target: candidates.short_pool(guide, target) if guide and pruned else candidates.whole_pool(size, target)
            for target in question.targets
        }
        findings = self.test(moments, pools, count)
        if guide is None or guide.obstacle is not None:
            notes.append(replace(Diagnostic.untested("cross_check", UNCHECKED), concern=True))
        else:
            findings = structure.cross_check(guide, question, findings)
        return Search(findings, count, (LINEAR, PASSED), tuple(notes))


@dataclass(frozen=True)
class Rank(Rule):
    """Proxy-Rank: Rules 1 and 2 of Xie et al. (2024), with a check of relevance and pooling over the accepted sets."""

    name = "rank"

    def shapes(self, count: int) -> Sequence[Shape]:
        return list(rank.rule_shapes(count).values())

    def test(self, moments: Moments, pools: Mapping[int, Pool], count: int) -> dict[int, Finding]:
        return {
            target: rank.search_rank(moments, target, columns, count, self.level)
            for target, columns in track(pools.items(), "Testing sets of proxies", len(pools))
        }

    def search(self, moments: Moments, question: Question) -> Search:
        return replace(self.run(moments, question), assumptions=(LINEAR, PASSED, NO_BACK_DOOR))


@dataclass(frozen=True)
class GIN(Rule):
    """Proxy-GIN: Rule 3 of Xie et al. (2024), with a test that is linear in the rows, and pooling as in `Rank`."""

    max_sets: int = 50_000

    name = "gin"

    def shapes(self, count: int) -> Sequence[Shape]:
        return [gin.rule_shape(count)]

    def test(self, moments: Moments, pools: Mapping[int, Pool], count: int) -> dict[int, Finding]:
        return gin.search_gin(moments, pools, count, self.level)

    def search(self, moments: Moments, question: Question) -> Search:
        shape = Shapes.of(moments)
        if shape.normality.concern:
            raise NotIdentifiedError(
                f'{shape.normality.verdict} On Gaussian data every set of proxies passes Rule 3; use method="auto".'
            )
        found = self.run(moments, question, shape.covariance)
        return replace(found, diagnostics=(*found.diagnostics, shape.normality))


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

    def search(self, moments: Moments, question: Question) -> Search:
        if question.n_confounders not in (None, 1):
            raise DataError(f"n_confounders is {question.n_confounders}, but 'findnc' allows for only one.")
        if moments.size > MAX_FINDNC_TREATMENTS:
            raise DataError(
                f"There are {moments.size} treatments, and 'findnc' tries every triple of at most "
                f'{MAX_FINDNC_TREATMENTS}. Use method="auto".'
            )
        confounders.require_treatments(moments, 4, 1, "a target with a triple of controls")
        findings = search_triples(moments, question.targets, self.level or 1 / moments.n)
        return Search(findings, 1, (LINEAR, "There is one hidden confounder.", PASSED, NO_BACK_DOOR))


@dataclass(frozen=True)
class Naive(SelectionMethod):
    """A baseline without proxies: regression on each treatment alone, or for direct effects on all of them."""

    name = "naive"
    honours = ("effect",)

    def search(self, moments: Moments, question: Question) -> Search:
        slopes, variances = moments.plain_slopes(question.effect)
        findings = {target: Finding(slopes[target], variances[target]) for target in question.targets}
        return Search(findings, None, ("Nothing but the covariates confounds a treatment and the outcome.",))


def _require_level(level: object) -> None:
    if not isinstance(level, numbers.Real) or not 0 < float(level) <= 0.5:
        raise DataError(f"level is {level!r}; it must be above 0 and at most 0.5.")
