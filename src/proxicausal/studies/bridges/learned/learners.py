"""Out-of-fold predictions from the covariates: by the library's own learner, or by a scikit-learn regressor."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ....data import Block, Folds, Rows
from ....data.rows import CACHED_CELLS
from ....errors import DataError
from ....features.covariate_terms import CovariateTerms
from ....features.screening import CovariateScreen, standardised
from ....numerics.arrays import Array, weighted_gram
from ....numerics.ridge import RidgePath, select_penalty

Values: TypeAlias = Callable[[Block], Array]

# Chernozhukov et al. (2018) found four or five folds better than two, and little gain from more.
FOLDS = 5
# A user's regressor holds its rows in memory, so it is trained on a sample of at most this many.
TRAINING_ROWS = 500_000

# A pass may share its blocks among threads, and a user's regressor need not be safe in those.
_TURN = threading.RLock()


@dataclass(frozen=True)
class OutOfFold:
    """A model for each fold, fitted on the others."""

    folds: Folds
    models: Sequence[Values]

    def __call__(self, block: Block) -> Array:
        folds = self.folds(block) % FOLDS
        members = {fold: np.flatnonzero(folds == fold) for fold in np.unique(folds).tolist()}
        values = np.vstack([self.models[fold](block.take(own)) for fold, own in members.items()])
        return values[np.argsort(np.concatenate(list(members.values())))]


@dataclass(frozen=True)
class Learner:
    """Least squares on screened terms, with a ridge on the lines that no test asks for; then a ridge on a surface.

    All targets share their terms and penalties, so that the errors of their predictions cancel in a bridge.

    Attributes:
        free: Which of the terms before the surface have no penalty.
    """

    terms: CovariateTerms
    free: Array

    @classmethod
    def screened(cls, sample: Block, targets: Array, discounts: Array, landmarks: int = 0) -> "Learner":
        lines = CovariateScreen(sample, CovariateTerms.lines(sample, discounts))
        return cls.of(lines.fitted_to(targets), targets, landmarks)

    @classmethod
    def of(cls, screen: CovariateScreen, targets: Array, landmarks: int) -> "Learner":
        free = screen.predictors(standardised(screen.sample, targets))
        shrunk = np.setdiff1d(np.arange(len(screen.places)), [*free, *screen.terms.nonlinear])
        terms = screen.with_surface(targets, landmarks).terms if landmarks else screen.terms
        return cls(terms, ~np.isin(np.arange(screen.values.shape[1]), 1 + shrunk))

    def solve(self, gram: Array, outputs: int, n: float) -> "Predictor":
        """From the Gram matrix of the terms and the targets, in `n` rows; penalties are by cross-validation."""
        size, total = len(self.free), np.trace(gram[-outputs:, -outputs:])
        inner, cross = gram[:-outputs, :-outputs].copy(), gram[:-outputs, -outputs:]
        path = RidgePath.of(inner[:size, :size], cross[:size], np.where(self.free, np.inf, 1))
        penalty = select_penalty(path.cross_validation(total, n))
        slopes = [np.pad(path.coefficients(penalty), [(0, len(inner) - size), (0, 0)])]
        if len(inner) > size:
            inner[np.diag_indices(size)] += penalty * ~self.free
            path = RidgePath.of(inner, cross, np.where(np.arange(len(inner)) < size, np.inf, 1))
            slopes.append(path.coefficients(select_penalty(path.cross_validation(total, n))))
        return Predictor(self.terms, np.hstack([slopes[0], slopes[-1]]))


@dataclass(frozen=True)
class Predictor:
    """The targets' predictions from the terms, and then those with any surface too."""

    terms: CovariateTerms
    slopes: Array

    def __call__(self, block: Block) -> Array:
        return self.terms(block)[1] @ self.slopes


def cross_fit(rows: Rows, folds: Folds, learners: Sequence[Learner], targets: Values, outputs: int) -> OutOfFold:
    """One pass. There is one learner, or one for each fold; the targets have about unit variance."""
    grams = rows.reduce(partial(_grams_by_fold, folds, learners, targets), 2 * len(learners[0].free))
    models = []
    for fold in range(FOLDS):
        own = grams[fold % len(learners)]
        gram = np.delete(own, fold, axis=0).sum(axis=0)
        if gram[0, 0] <= 0:
            raise DataError("There are too few clusters to cross-fit.")
        n = gram[0, 0] * rows.effective_n / rows.n
        models.append(learners[fold % len(learners)].solve(gram / gram[0, 0], outputs, n))
    return OutOfFold(folds, models)


def _grams_by_fold(folds: Folds, learners: Sequence[Learner], targets: Values, block: Block) -> tuple[Array, ...]:
    members, values = folds(block) == np.arange(FOLDS + 1)[:, None], targets(block)
    columns = (np.hstack([learner.terms(block)[1], values]) for learner in learners)
    return tuple(np.array([weighted_gram(own[inside], block.weight[inside]) for inside in members]) for own in columns)


def cross_fit_regressor(rows: Rows, folds: Folds, regressor: Any, targets: Values) -> OutOfFold:
    """A copy of the regressor for each fold and target. One that has no seed gets the study's."""
    from sklearn.base import clone
    from sklearn.utils.validation import has_fit_parameter

    sample, regressor = rows.sample(TRAINING_ROWS), clone(regressor)
    unseeded = [key for key, value in regressor.get_params().items() if key.endswith("random_state") and value is None]
    regressor.set_params(**dict.fromkeys(unseeded, rows.layout.seed))
    x, y, weight = sample["covariates"], targets(sample), sample.weight / sample.weight.min()
    takes_weights = has_fit_parameter(regressor, "sample_weight")
    if not takes_weights and rows.layout.sampling.weights is not None:
        raise DataError(f"The learner {regressor!r} takes no sample_weight, which weights need. Choose another.")
    models = []
    for fold in range(FOLDS):
        own = np.flatnonzero(folds(sample) != fold)
        if not len(own):
            raise DataError("There are too few clusters to cross-fit.")
        keywords = {"sample_weight": weight[own] / weight.mean()} if takes_weights and weight.max() > 1 else {}
        own = own if takes_weights else np.repeat(own, np.rint(weight[own]).astype(int))
        models.append(partial(_predictions, [clone(regressor).fit(x[own], each[own], **keywords) for each in y.T]))
    return OutOfFold(folds, models)


def _predictions(regressors: Sequence[Any], block: Block) -> Array:
    with _TURN:
        found = np.column_stack([each.predict(block["covariates"]) for each in regressors])
    if not np.isfinite(found).all():
        raise DataError(f"The learner {regressors[0]!r} predicted a value that is not a finite number.")
    return found


def remembered(rows: Rows, values: Values, width: int) -> Values:
    """The same values, looked up where the rows are few enough for all to be kept."""
    if rows.stored_rows * width > CACHED_CELLS:
        return values
    keys, found = map(np.concatenate, rows.reduce(lambda block: ([block.fingerprints()], [values(block)])))
    order = np.argsort(keys)
    return partial(_looked_up, keys[order], found[order])


def _looked_up(keys: Array, values: Array, block: Block) -> Array:
    return values[np.searchsorted(keys, block.fingerprints())]
