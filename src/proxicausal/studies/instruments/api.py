"""The public function of instrumental studies."""

from dataclasses import replace
from typing import Unpack

from ...data import Columns, Data, Role, TableKeywords, as_names, prepare
from ...errors import DataError
from ...results import Result
from ...results.estimand import Contrast, check_scale, check_treatment
from ...safeguards import SafeguardNames
from ..calls import study
from . import METHODS
from .question import InstrumentMethod, InstrumentQuestion


@study
def instrumental(
    data: Data,
    *,
    outcome: str,
    treatment: str,
    instruments: Columns | None = None,
    second_reading: str | None = None,
    covariates: Columns | None = None,
    absorb: Columns | None = None,
    method: str | InstrumentMethod | None = None,
    contrast: Contrast | None = None,
    scale: str | None = None,
    treatment_type: str | None = None,
    categorical: Columns | None = None,
    safeguards: SafeguardNames = "default",
    alpha: float = 0.05,
    seed: int = 0,
    **table: Unpack[TableKeywords],
) -> Result:
    """The effect of a confounded treatment from an instrument, even if only noisy readings of it are seen.

    With outcome Y, treatment X, covariates W and instruments Z, the structural function f solves
    E[Y − f(X, W) | Z, W] = 0, and then E[Y(x)] = E[f(x, W)]. The default method is kernel
    instrumental regression (Singh, Sahani and Gretton 2019). Given a second reading it is MEKIV
    (Zhu et al. 2022), which first recovers the law of the hidden X from the two readings.

    With two readings and no instrument, no confounder may be hidden. The second reading is then an
    instrument for the first, which identifies a linear effect (Ashenfelter and Krueger 1994).

    Args:
        data: A pandas, polars, Arrow or Dask table, or a file's path.
        outcome: The outcome.
        treatment: The treatment, or a reading of it that is right on average.
        instruments: Causes of the treatment that reach the outcome only through it. Without any,
            a second reading is needed, and the covariates must account for all confounding.
        second_reading: Another reading of the treatment, in the same units, with an independent
            error. It may carry a constant offset.
        covariates: Measured confounders: columns, or formulaic terms such as "bs(age, df=4)".
        absorb: Categories whose fixed effects are removed, however many levels they have.
        method: A method's name, or its settings from `pc.instruments`. By default "kernel", or "2sls"
            where there are no instruments or something is absorbed.
        contrast: The two treatment values compared, the reference first. By default, the
            quartiles for "kernel" and one unit for "2sls".
        scale: "difference", the default, "ratio" or "odds-ratio".
        treatment_type: "binary", "categorical" or "continuous", to override how it is read.
        categorical: Numeric columns to read as categories.
        safeguards: "default"; "none" for the estimator as published; or the names of those to apply.
        alpha: Intervals miss with this probability.
        seed: Fixes every random choice.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
        NotIdentifiedError: The data cannot answer.
    """
    by_reading, effects = not as_names(instruments, "instruments"), as_names(absorb, "absorb")
    if by_reading and second_reading is None:
        raise DataError("Give instruments; or, if no confounder is hidden, a second_reading of the treatment.")
    chosen: InstrumentMethod = METHODS.choose(
        method or ("2sls" if by_reading else METHODS.default(absorb=effects or None))
    )
    if by_reading and chosen.name != "2sls":
        raise DataError(f"The method {chosen.name!r} needs instruments. With two readings alone, use method='2sls'.")
    METHODS.refuse_for(chosen, absorb=effects or None)
    chosen.guards(safeguards)  # a wrong name is refused before the table is read
    roles = {
        "covariates": Role.covariates(covariates),
        "treatment": Role.treatment(treatment, treatment_type),
        "second_reading": Role(second_reading, "number", single=True, required=False),
        "instruments": Role(instruments),
        "outcome": Role(outcome, "number", single=True),
    }
    if by_reading:
        reading = replace(roles["second_reading"], keywords={str(second_reading): "second_reading"})
        roles |= {"second_reading": replace(reading, columns=None), "instruments": reading}
    absorbable = effects if "absorb" in chosen.honours else None
    rows = prepare(data, roles, categorical=categorical, absorb=absorbable, seed=seed, **table)
    check_treatment(rows.layout.variable("treatment"), treatment_type)
    check_scale(rows.layout.variable("outcome"), scale)
    return chosen.fit(rows, InstrumentQuestion(contrast, scale or "difference", alpha, safeguards, by_reading))
