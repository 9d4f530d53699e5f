"""From rows with many proxies to rows with their summaries."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from ....data import Block, Derived, Folds, ProxySummaries, Role, Rows
from ....data.cohort import Cohort, Remaining
from ....data.computed import with_computed
from ....data.copies import copy_error
from ....data.reweighting import reweighted
from ....errors import NotIdentifiedError
from ....numerics.arrays import NEW_SHARE, Array
from ....results.wording import in_words, plural
from ....safeguards import Safeguards
from ....safeguards.many_proxies import ManyProxies
from ..factors import MAX_PROXY_COLUMNS, SIDES
from .directions import MOST_PAIRS, best_directions
from .residuals import FOLDS, Basis, Residuals, fold_grams, searched

# The columns that the summary names for each summary.
COLUMNS_NAMED = 3


@dataclass(frozen=True)
class Summariser:
    """Replaces each kind of proxy that has more than `past` encoded columns by its summaries.

    Attributes:
        sides: The roles of Z and of W.
        causes: Those that W does not feel but through the confounder: the treatment, and any mediator.
        given: Those that the summaries are found net of.
        visit: In a cohort, they are found on those who were seen then, and never left.
    """

    past: int | None = MOST_PAIRS
    sides: tuple[str, str] = SIDES[::-1]
    causes: tuple[str, ...] = ("treatment",)
    outcome: str = "outcome"
    given: tuple[str, ...] = ("covariates",)
    visit: int = 0

    @classmethod
    def under(cls, guards: Safeguards, most: int | None = MAX_PROXY_COLUMNS) -> "Summariser":
        """With the safeguard off, it acts only past the `most` columns that the plain estimator takes."""
        return cls() if ManyProxies.name in guards else cls(most)

    def roles(self, roles: Mapping[str, Role]) -> dict[str, Role]:
        """For `prepare`, which then lets the proxies be many."""
        return {
            name: replace(role, wide_past=self.past) if name in self.sides else role for name, role in roles.items()
        }

    def __call__(self, rows: Rows, n_confounders: int | None = None, matched: bool = False) -> Rows:
        """There are at least `n_confounders` summaries of each kind, where its columns allow.

        With `matched`, there are also as many of Z as W has columns, if W stays as it is.
        """
        layout = rows.layout
        wide = [role for role in self.sides if self.past and layout.width(role) > self.past]
        if not (wide and all(map(layout.width, self.sides))):
            return rows
        least = layout.width(self.sides[1]) if matched and self.sides[1] not in wide else n_confounders or 0
        rows.require(layout.width(*self.given, *self.causes) + MOST_PAIRS)
        seen = reweighted(rows, Remaining(self.visit)) if isinstance(rows, Cohort) else rows
        net = Residuals.of(seen, (*self.sides, *self.causes, self.outcome), self.given)
        z, w, causes, outcome = *map(net.span, self.sides), net.span(*self.causes), net.span(self.outcome)
        _refuse_copies(net)
        bases = [*searched(net, z, w, causes, outcome), Basis(causes), Basis(outcome)]
        free = max(seen.effective_n - (rows.absorbed.coefficients(()) if rows.absorbed else 0), 1)
        found = best_directions(fold_grams(net, bases), bases, free, least)
        parts, fitted, frames = {}, [], []
        for role, basis, forms, start in zip(self.sides, bases, (found.z, found.w), (0, bases[0].size), strict=False):
            if role not in wide:
                continue
            if not forms.size:
                raise NotIdentifiedError(f"The {role} do not vary beyond what the covariates explain.")
            weights = basis.in_columns(forms[:, start : start + basis.size])
            weights = weights * np.sign(weights[FOLDS][np.abs(weights[FOLDS]).argmax(axis=0), range(forms.shape[2])])
            slopes = weights * net.factors[basis.span, None]
            names = [f"summary {j + 1} of {role}" for j in range(forms.shape[2])]
            parts[role] = Derived(role, names, layout.inputs(role), layout, partial(_combined, role, slopes[FOLDS]))
            fitted.append((role, basis.span, slopes))
            frames.append(_weights_frame(role, layout.labels(role), weights[FOLDS] * net.trust[basis.span, None]))
        change = in_words([f"{layout.width(role):,} {role} to {len(part.labels)}" for role, part in parts.items()])
        evidence = found.shared, found.correlation, found.p_value, found.crowded
        record = ProxySummaries(f"from {change}", *evidence, pd.concat(frames, ignore_index=True))
        summary = replace(rows.summary.noting(*map(_note, frames)), summaries=(*rows.summary.summaries, record))
        out_of_fold = partial(_out_of_fold, fitted, net.net, net.folds)
        return replace(with_computed(rows, parts, out_of_fold), summary=summary)


def _combined(role: str, slopes: Array, block: Block) -> Array:
    return block[role] @ slopes


def _out_of_fold(
    fitted: Sequence[tuple[str, slice, Array]], net: Callable[[Block], Array], folds: Folds, block: Block
) -> Array:
    """A fold's own directions act on the residuals alone: a bridge has one slope a covariate for all the folds."""
    residuals, fold, found = net(block), folds(block), []
    for role, span, slopes in fitted:
        changes = (np.hstack(list(slopes - slopes[FOLDS])).T @ residuals[span]).reshape(FOLDS + 1, -1, len(block))
        found.append(block[role] @ slopes[FOLDS] + changes[fold, :, np.arange(len(block))])
    return np.hstack(found)


def _refuse_copies(net: Residuals) -> None:
    """A copy within a kind is harmless under a ridge. One of another role's column would pass for the confounder."""
    rows, lengths = net.rows, np.linalg.norm(net.sketch, axis=1, keepdims=True)
    owners = [(role, part) for role in net.roles for part in rows.layout.owners(role)]
    sketch = net.sketch / np.where(lengths > 0, lengths, 1)
    for role in net.roles[:2]:
        span = net.span(role)
        for own in np.array_split(np.arange(span.start, span.stop), 1 + len(sketch) ** 2 // 2**23):
            for i, j in np.argwhere(np.abs(sketch[own] @ sketch[span.stop :].T) > 1 - NEW_SHARE**2 * 100):
                other_role, other = owners[span.stop + j]
                raise copy_error(role, owners[own[i]][1].name, [(other_role, other.name)])


def _weights_frame(role: str, labels: Sequence[str], weights: Array) -> pd.DataFrame:
    shares = weights**2 / np.sum(weights**2, axis=0)
    summary, column = np.indices(weights.T.shape).reshape(2, -1)
    columns = {"summary": summary + 1, "column": np.array(labels)[column], "weight": weights.T.ravel()}
    frame = pd.DataFrame({"role": role, **columns, "share": shares.T.ravel()})
    return frame.sort_values(["summary", "share"], ascending=[True, False], kind="stable")


def _note(frame: pd.DataFrame) -> str:
    carriers = [
        f"{in_words(list(own['column'][:COLUMNS_NAMED]))} carry {own['share'][:COLUMNS_NAMED].sum():.0%} of summary {j}"
        for j, own in frame.groupby("summary")
    ]
    idle = np.count_nonzero(frame["share"][frame["summary"] == 1] == 0)
    left_out = f" Left out, for varying in too few rows: {plural(int(idle), 'column')}." if idle else ""
    return f"The {frame['role'].iloc[0]} were summarised: {'; '.join(carriers)}.{left_out}"
