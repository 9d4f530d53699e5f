"""Which functions of the covariates a model carries: the one screening, for every kind of bridge.

Every covariate enters linearly. Bends, products, hinges and steps enter when a score test on a sample
finds them in the outcome, the treatment or a proxy. What is left out is then weak in all of these, so
its bias is of second order (Belloni, Chernozhukov and Hansen 2014). Many covariates may also act through
one sum, whose bends no test of a single column or pair would find. Such indices are tested as further columns.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from scipy import special

from ..data import Block, Layout, Rows
from ..numerics.arrays import (
    NEW_SHARE,
    Array,
    canonical_forms,
    independent_columns,
    orthonormal_forms,
    row_products,
    weighted_gram,
)
from .covariate_terms import KNOT_RANGE, ROWS_A_TERM, Bends, CovariateTerms, Indices, Pieces, Step, Surface
from .pieces import PieceSearch, basis_of, beyond, product_values, stepwise
from .splines import AdditiveBlock

# A needless term costs one degree of freedom, so each column's own terms are let in at this mild
# level. Products of two columns, and columns inside the kernel, share it among all candidates.
LEVEL = 0.01
# Beyond this many, further covariates inside the kernel blur it more than they add.
MOST_MODIFIERS = 4
# Each kind of chosen term is limited to its strongest: this many, if the rows can bear them.
MOST_TERMS = 40
# An index is left out if it explains less than the first share of a variance beyond chance, or if
# one earlier column holds more than the second share of its own.
SMALLEST_INDEX, SAME_COLUMN = 0.05, 0.8
NO_PAIRS = np.zeros((0, 2), dtype=int)
# The search for hinges and steps takes time in proportion to its columns and its targets.
MOST_SEARCHED, MOST_TARGETS = 40, 8
# A direction of curvature is an index if no column holds this share of it, so that it is no mere pair; and if
# its eigenvalue is this many times what noise gives.
LARGEST_LOADING, CLEAR_CURVATURE = 0.45, 2
# The eigenvalue of a target that is the square of a normal index, and nothing else.
FULL_CURVATURE = 2
# A pair's product gets a spline once it takes this many hinges and steps.
PIECES_FOR_BENDS = 3
# A kernel is tried on this many of the leading columns.
SMOOTHED = (2, 3, 4, 6, 8)
# The rows on which those columns are ranked. A fit has no noise, so few are needed.
RANKING_ROWS = 1000
# The columns that are ranked.
MOST_RANKED = 12
# The landmarks of a surface while its columns are chosen.
MOST_LANDMARKS = 100
# A term that was found through the proxies is kept if it reaches this level in what else it may predict.
IDLE_LEVEL = 0.1
# Staiger and Stock's (1997) rule for an instrument.
CLEAR_F = 10
BRIDGE_ROLES = ("treatment", "outcome", "outcome_proxies", "treatment_proxies")
# A term that this many rows do not show biases an effect by about 0.1% of the outcome's spread. Wide
# tables give fewer, so that the sample has at most the second number of cells, but never under the third.
SAMPLE_ROWS, SAMPLE_CELLS, LEAST_SAMPLE = 20_000, 2_000_000, 4000


def screening_sample(rows: Rows) -> Block:
    return rows.sample(int(np.clip(SAMPLE_CELLS // rows.layout.width(*rows.layout.roles), LEAST_SAMPLE, SAMPLE_ROWS)))


def effective_rows(sample: Block) -> float:
    """Kish's."""
    return float(sample.weight.sum() ** 2 / np.sum(sample.weight**2 / sample.count))


def least_squares(sample: Block, regressors: Array, targets: Array) -> Array:
    """Weighted coefficients; redundant regressors share theirs."""
    gram, cross = sample.gram(regressors), sample.cross(regressors, targets)
    if independent_columns(gram, NEW_SHARE).all():
        return np.linalg.solve(gram, cross)
    return np.linalg.lstsq(gram, cross, rcond=1e-10)[0]


def residuals(sample: Block, regressors: Array, targets: Array) -> Array:
    return targets - regressors @ least_squares(sample, regressors, targets)


@dataclass(frozen=True)
class ScoreScreen:
    """Tests that some products have mean zero, on one sample. Each choice keeps at most `most` candidates."""

    sample: Block
    most: int

    def squares(self, left: Array, right: Array) -> Array:
        """The squared robust t statistic of the mean of each product of a left and a right column."""
        sample = self.sample
        variance = (left.T**2 * (sample.weight**2 / sample.count)) @ right**2
        return sample.cross(right, left).T ** 2 / np.maximum(variance, np.finfo(float).tiny)

    def strongest(self, statistics: Array, df: int, level: float) -> Array:
        """The positions of the χ² statistics that are significant at `level`, the largest first."""
        order = np.argsort(-statistics)[: self.most]
        return order[statistics[order] > special.chdtri(df, level)]


class CovariateScreen:
    """Some terms on a sample, and the tests that extend them. Targets and residuals have one column each."""

    columns: Array
    values: Array

    def __init__(self, sample: Block, terms: CovariateTerms, parent: "CovariateScreen | None" = None) -> None:
        """A `parent` has all the steps but the last, and its work is not done again."""
        self.sample, self.terms = sample, terms
        self.columns, self.values = terms.steps[-1](parent.columns, parent.values) if parent else terms(sample)
        self._tests = ScoreScreen(sample, min(MOST_TERMS, int(sample.count.sum()) // ROWS_A_TERM))
        self._lines: Array = parent._lines if parent else basis_of(sample, self.values[:, [0, *self.places]])
        self._spanned: tuple[Array, Array] = (
            (parent._basis, np.arange(parent.values.shape[1])) if parent else (self._lines, np.append(0, self.places))
        )

    @property
    def places(self) -> Array:
        """Among the terms, that of each column that is no index."""
        stated = self.columns.shape[1] - len(self.terms.index_labels)
        return 1 + (np.arange(stated) if self.terms.screened is None else self.terms.screened)

    @cached_property
    def centred(self) -> Array:
        return np.asarray(self.columns - self.sample.sum(self.columns) / self.sample.weight.sum())

    @cached_property
    def _basis(self) -> Array:
        basis, spanned = self._spanned
        return _widened(self.sample, basis, np.delete(self.values, spanned, axis=1))

    def net(self, values: Array) -> Array:
        return beyond(self.sample, values, self._basis)

    def beyond_lines(self, values: Array) -> Array:
        return beyond(self.sample, values, self._lines)

    def with_indices(self, slopes: Mapping[str, Array]) -> "CovariateScreen":
        """With the leading direction of each regression of standardised targets on the terms, by label."""
        values, columns, share = self.values, self.centred, self.sample.weight / self.sample.weight.sum()
        centring = np.eye(values.shape[1])
        centring[0] -= share @ values
        found = {}
        for label, own in slopes.items():
            variances, directions = np.linalg.eigh(weighted_gram(values @ (centring @ own), share))
            if variances[-1] < SMALLEST_INDEX + values.shape[1] / effective_rows(self.sample):
                continue
            coefficients = centring @ own @ directions[:, -1] / np.sqrt(variances[-1])
            # An eigenvector's sign is arbitrary, and must not decide where the knots fall.
            coefficients *= np.copysign(1, share @ (values @ coefficients) ** 3)
            index = values @ coefficients
            if np.all((share * index @ columns) ** 2 <= SAME_COLUMN * (share @ columns**2)):
                found[label], columns = coefficients, np.column_stack([columns, index])
        return self.adding(Indices(tuple(found), np.column_stack(list(found.values())))) if found else self

    def with_bends(self, curved: Array, pairs: Array = NO_PAIRS) -> "CovariateScreen":
        curved = np.array([j for j in dict.fromkeys(curved) if j not in self.terms.curved], dtype=int)
        pairs = pairs[[pair not in self.terms.pairs for pair in pairs.tolist()]]
        if not len(curved) + len(pairs):
            return self
        return self.adding(Bends.fit(self.sample, self.columns, curved, pairs))

    def with_affordable_bends(self, rows: float) -> "CovariateScreen":
        """With bends of every column, untested, if they are few beside the `rows` of one fit.

        A curve that is too faint for the tests in both the treatment and the outcome still biases the effect.
        """
        width = self.centred.shape[1]
        affordable = width * (KNOT_RANGE[1] - 2) <= min(MOST_TERMS, rows / ROWS_A_TERM)
        return self.with_bends(np.arange(width)) if affordable else self

    def fitted_to(self, targets: Array, treatments: int = 0) -> "CovariateScreen":
        """With the indices, and then the terms, that predict some of `targets`.

        The first `treatments` of them are also multiplied by the next, to find terms that differ between arms.
        """
        targets = _leading(self.sample, targets)
        slopes = {"index": least_squares(self.sample, self.values, targets)}
        screen = self.with_indices(self.curving_directions(targets) | slopes).extended(targets)
        if not 0 < treatments < targets.shape[1]:
            return screen
        arms, outcome = np.hsplit(screen.net(targets[:, : treatments + 1]), [treatments])
        return screen.extended(row_products(arms, residuals(self.sample, arms, outcome)))

    def curving_directions(self, targets: Array) -> dict[str, Array]:
        """As slopes on the terms: Li's (1992) principal Hessian directions, where many columns share one."""
        sample, places, width = self.sample, self.places, len(self.places)
        left = self.beyond_lines(targets)
        left = left @ whitener(sample, left)
        noise, found = width * (1 + np.sqrt(left.shape[1])) ** 2 / effective_rows(sample), dict[str, Array]()
        if CLEAR_CURVATURE * noise > FULL_CURVATURE:
            return found
        forms = whitener(sample, self.centred[:, :width])
        x = self.centred[:, :width] @ forms
        hessians = np.array([sample.cross(x, x * each[:, None]) for each in left.T]) / sample.weight.sum()
        sizes, directions = np.linalg.eigh((hessians @ hessians).sum(axis=0) if left.size else np.zeros((0, 0)))
        for i in np.flatnonzero(sizes > CLEAR_CURVATURE * noise)[::-1][:MOST_MODIFIERS]:
            direction = forms @ directions[:, i]
            if np.max(direction**2) < LARGEST_LOADING * direction @ direction:
                found[f"curving index {len(found) + 1}"] = np.eye(self.values.shape[1])[:, places] @ direction[:, None]
        return found

    def extended(self, targets: Array) -> "CovariateScreen":
        """With the hinges, steps, products and splines that predict some of `targets`.

        The first search is beside the lines alone, where a kink or a corner shows best. Its columns get splines,
        and the second search keeps what those do not make needless.
        """
        sample, targets, most = self.sample, _leading(self.sample, targets), self._tests.most
        unexplained = self.net(targets)
        among = np.argsort(-self._promise(targets, unexplained), kind="stable")[:MOST_SEARCHED].tolist()
        search = PieceSearch(sample, self.columns, among, self._discounts)
        found = search.find(targets, _widened(sample, self._lines, self.centred[:, len(self.places) :]), most)
        uses = Counter(tuple(sorted(piece.column for piece in each)) for each in found)
        pairs = [own for own, count in uses.items() if len(own) == 2 and count >= PIECES_FOR_BENDS]
        left = residuals(sample, self.net(product_values(found, self.columns).T), unexplained)
        faint = self._tests.strongest(self._bend_squares(left, among), 2, LEVEL / targets.shape[1])
        curved = np.append(faint, [own[0] for own in uses if len(own) == 1])
        screen = self.with_bends(curved, np.array(pairs, dtype=int).reshape(-1, 2))
        found = search.find(targets, screen._basis, most, found) if found else []
        return screen.adding(Pieces(found)) if found else screen

    def extended_for_slopes(self, targets: Array) -> "CovariateScreen":
        """With the terms along which a bridge's slope in W varies. `targets` are the columns of `BRIDGE_ROLES`."""
        net = self.net(targets)
        return self.extended(PooledBridge.of(self.sample, net).slope_scores(net))

    def with_surface(self, targets: Array, most: int) -> "CovariateScreen":
        """With the smooth surface, in the leading curved columns, that best predicts the rest of `targets`."""
        sample, discount = self.sample, self.discount
        size = min(MOST_LANDMARKS, int(effective_rows(sample) / discount) // ROWS_A_TERM)
        if not size or not self.terms.interacts:
            return self
        left, curved = basis_of(sample, self.net(_leading(sample, targets))), self._most_curved(targets)
        if not left.size or not curved:
            return self

        def evidence(smoothed: list[int]) -> float:
            """The normal score of the leading canonical correlation beyond chance."""
            features = Surface.fit(sample, self.columns, smoothed, size).features
            added = basis_of(sample, self.net(features(self.columns[:, smoothed])))
            if not added.size:
                return -np.inf
            scores = np.sqrt(self._tests.squares(left, added) / discount) * np.sign(sample.cross(left, added))
            return float(np.linalg.norm(scores, 2) - np.sqrt(scores.shape).sum())

        best = max(sorted({min(each, len(curved)) for each in SMOOTHED}), key=lambda count: evidence(curved[:count]))
        return self.adding(Surface.fit(sample, self.columns, curved[:best], size * most // MOST_LANDMARKS))

    def most_curved_form(self, targets: Array) -> Array:
        """The combination of `targets` with most of its fit beyond the lines, for residuals of variance 1."""
        net = self.net(targets)
        forms = whitener(self.sample, net)
        curves = (self.beyond_lines(targets) - net) @ forms
        return np.asarray(forms @ np.linalg.eigh(self.sample.gram(curves))[1][:, -1:].sum(axis=1))

    def leading_columns(self, targets: Array) -> list[int]:
        """The most curved; then the others, by how the residuals' spread varies with them, as a missed term's does."""
        spreads, squares = (
            standardised(self.sample, np.abs(each))
            for each in (self.net(_leading(self.sample, targets)), self.centred[:, : len(self.places)])
        )
        others = np.argsort(-self._tests.squares(spreads, squares).sum(axis=0).round(6), kind="stable")
        return list(dict.fromkeys([*self._most_curved(targets), *others.tolist()]))

    def _most_curved(self, targets: Array) -> list[int]:
        """The columns, by how much of the fit beyond the lines is lost when their rows are put in another order."""
        sample, places, stated, read = self.sample, self.places, len(self.places), self.terms.nonlinear
        matrix, weight = sample.matrix("covariates")[:RANKING_ROWS], sample.weight[:RANKING_ROWS]
        if not read:
            return []
        curves = self.beyond_lines(self.values[:, matrix.shape[1] :])
        slopes = least_squares(sample, curves, _leading(sample, targets))
        fitted, losses = self.values[:RANKING_ROWS, matrix.shape[1] :] @ slopes, {}
        indexed = np.abs(sample.cross(self.centred[:, :stated], self.centred[:, [j for j in read if j >= stated]]))
        in_indices = np.argsort(-indexed.max(axis=1))[: SMOOTHED[-1]].tolist() if indexed.size else []
        for j in dict.fromkeys([j for j in read if j < stated][:MOST_RANKED] + in_indices):
            changed = matrix.copy(order="F")
            changed[:, places[j]] = np.roll(matrix[:, places[j]], 1)
            moved = self.terms.of(changed)[1][:, matrix.shape[1] :] @ slopes - fitted
            line = changed[:, places[j]] - matrix[:, places[j]]
            along = (weight * line) @ moved
            losses[j] = float(np.sum(weight @ moved**2) - along @ along / max(weight @ line**2, np.finfo(float).tiny))
        return sorted(losses, key=losses.__getitem__, reverse=True)

    def needed(self, further: Array, targets: Array) -> list[int]:
        """Those of some `further` terms that, beside these, are not plainly idle for `targets`."""
        terms, left = self.net(further), self.net(targets)
        terms /= np.sqrt(self.sample.sum(further**2)).clip(np.finfo(float).tiny)
        forms = whitener(self.sample, residuals(self.sample, terms, left))
        prices = np.full(terms.shape[1], special.chdtri(max(forms.shape[1], 1), IDLE_LEVEL))
        return sorted(stepwise(self.sample.gram(np.hstack([terms, left @ forms])), prices, 0, len(prices)))

    def predictors(self, targets: Array) -> Array:
        """The columns that are correlated with some of `targets`, whose means are zero; the strongest first."""
        squares = self._tests.squares(targets, self.centred).max(axis=0)
        return self._tests.strongest(squares, 1, LEVEL / targets.shape[1])

    def modifiers(self, unexplained: Array, shapes: Array) -> Array:
        """The columns whose products with the orthogonal columns of `shapes` predict `unexplained`."""
        squares = self._tests.squares(shapes * unexplained, self.centred).sum(axis=0)
        return self._tests.strongest(squares, shapes.shape[1], LEVEL / len(squares))[:MOST_MODIFIERS]

    def _promise(self, targets: Array, unexplained: Array) -> Array:
        """Each column's χ² as a line, as a bend and in its best product, added up."""
        sample, tiny = self.sample, np.finfo(np.float32).tiny
        # The products only rank the columns, so they have single precision and one variance for all targets.
        x, scaled = self.centred.astype(np.float32), standardised(sample, unexplained) * sample.weight[:, None]
        spread = x * x * np.sqrt(np.mean(scaled**2, axis=1) / sample.count, dtype=np.float32)[:, None]
        sums = reduce(np.maximum, (((x.T * each) @ x) ** 2 for each in scaled.T.astype(np.float32)))
        products = np.max(sums / (spread.T @ spread).clip(tiny), axis=0)
        return self._tests.squares(targets, self.centred).max(axis=0) + self._bend_squares(unexplained) + products

    def _bend_squares(self, unexplained: Array, among: list[int] | None = None) -> Array:
        """For all columns, or more closely for those `among` some, whose bends are then net of the terms."""
        bends, owners = self._trial_bends
        if among is not None:
            bends, owners = self.net(bends[:, np.isin(owners, among)]), owners[np.isin(owners, among)]
        squares = self._tests.squares(unexplained, bends)
        return np.max([np.bincount(owners, each, self.centred.shape[1]) for each in squares], axis=0) / self._discounts

    @property
    def discount(self) -> float:
        """The largest of any column."""
        return float(np.max(self.terms.discounts))

    @property
    def _discounts(self) -> Array:
        """An index may follow any of the columns, so it takes the largest."""
        own = np.ravel(self.terms.discounts)
        return np.append(own, np.full(self.centred.shape[1] - len(own), own.max()))

    @cached_property
    def _trial_bends(self) -> tuple[Array, Array]:
        """Two for each column that has any, and the column of each."""
        first = self.terms.trial_splines
        assert first is not None
        stated, indices = np.split(self.columns, [first.width], axis=1)
        second = AdditiveBlock.fit(indices, self.sample.weight)
        owners = np.append(first.owners[first.width :], first.width + second.owners[second.width :])
        return np.hstack([first.bends(stated), second.bends(indices)]), owners

    def adding(self, step: Step) -> "CovariateScreen":
        return CovariateScreen(self.sample, replace(self.terms, steps=(*self.terms.steps, step)), self)


def _widened(sample: Block, basis: Array, values: Array) -> Array:
    """An orthonormal `basis`, and what `values` add to it."""
    if not values.size:
        return basis
    return np.vstack([basis.T, basis_of(sample, beyond(sample, values, basis)).T]).T


def standardised(sample: Block, values: Array) -> Array:
    centred = residuals(sample, sample.matrix(), values)
    spread = np.sqrt(sample.sum(centred**2) / sample.weight.sum())
    return centred / np.where(spread > 0, spread, 1)


@dataclass(frozen=True)
class PooledBridge:
    """A pilot: one line for all arms, in the directions of W that Z predicts clearly, so that it is never wild.

    Attributes:
        residual: Its form, whose part in the treatment is minus the effects.
        instrument: That of Z's leading direction.
        score: That of W's, scaled to covary with it by 1; zero if Z does not predict it clearly.
        leverage: The forms whose products with the residual are the effects' influence.
        errors: The effects' standard errors, were the residual an outcome.
    """

    residual: Array
    instrument: Array
    score: Array
    leverage: Array
    errors: Array

    @classmethod
    def of(cls, sample: Block, net: Array) -> "PooledBridge":
        """`net` holds the columns of `BRIDGE_ROLES`, net of the covariates."""
        return cls.of_gram(sample.gram(net) / sample.weight.sum(), sample.layout, effective_rows(sample))

    @classmethod
    def of_gram(cls, gram: Array, layout: Layout, rows: float) -> "PooledBridge":
        a, y, w, z = np.hsplit(np.eye(len(gram)), np.cumsum([layout.width(role) for role in BRIDGE_ROLES[:-1]]))
        inverse = np.linalg.pinv(a.T @ gram @ a, hermitian=True)
        y, w, z = (each - a @ inverse @ a.T @ gram @ each for each in (y, w, z))
        of_w, of_z, correlations = canonical_forms(gram, w, z)
        count = np.count_nonzero(correlations**2 * rows > CLEAR_F * z.shape[1])
        residual = y - of_w[:, :count] @ (of_z[:, :count].T @ gram @ y / correlations[:count, None])
        leverage = a @ inverse + of_z[:, :count] / correlations[:count] @ (a.T @ of_w[:, :count]).T
        errors = np.sqrt(np.diag(inverse) * np.sum(residual.T @ gram @ residual) / rows)
        return cls(residual, of_z[:, :1], of_w[:, :1] / correlations[0] if count else 0 * residual, leverage, errors)

    def slope_scores(self, net: Array) -> Array:
        """The residual times the instrument. Its mean, given the covariates, shows how W's slope varies with them."""
        return np.asarray((net @ self.residual) * (net @ self.instrument))


def whitener(sample: Block, centred: Array) -> Array:
    return orthonormal_forms(sample.gram(centred) / sample.weight.sum(), np.eye(centred.shape[1]))


def _leading(sample: Block, targets: Array) -> Array:
    """Standardised. Of too many, the first few are kept, with the leading principal components of the others."""
    targets, half = standardised(sample, targets), MOST_TARGETS // 2
    if targets.shape[1] <= MOST_TARGETS:
        return targets
    components = targets[:, half:] @ np.linalg.eigh(sample.gram(targets[:, half:]))[1][:, -half:]
    return np.hstack([targets[:, :half], standardised(sample, components)])
