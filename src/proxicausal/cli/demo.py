"""The demonstration: a real analysis that needs no file."""

import proxicausal as pc

STORY = """\
Did job training raise earnings? A randomised trial found that it did, by $1,794 in 1978 (LaLonde
1986; Dehejia and Wahba 1999). Here its 185 trainees are compared, not with the trial's controls,
but with 2,490 men from a national survey, whose prospects were far better. Prospects are not
measured, so earnings in 1974 and 1975, before the training, stand for them. The analysis assumes
that nothing but prospects and the covariates links 1974's earnings to those of the later years.
"""


def demo() -> pc.Result:
    """Estimate what job training did for those who took it, with earlier earnings standing for their prospects."""
    return pc.proximal(
        pc.datasets.lalonde(),
        outcome="earnings78",
        treatment="trained",
        treatment_proxies="earnings74",
        outcome_proxies="earnings75",
        covariates=["age", "education", "black", "hispanic", "married", "no_degree"],
        estimand="att",
    )
