"""Where profiles show the time to go, by the name of the case. The page prints those of the methods that lose."""

SLOW_PARTS = {
    "g-formula": "The ladder's terms and their joint sandwich take half, and the test for curved covariates a fifth",
    "ipw": (
        "The peer solves one set of equations. A third of our fit is the ladder's larger bridges, and a "
        "sixth the checks of the input"
    ),
    "log-linear": (
        "Five Newton searches against the peer's two; the ladder takes 40%, and the peer gives no valid error"
    ),
    "logistic": (
        "Four Newton searches against the peer's two take 40%, and the fourfold tables 30%; the peer gives "
        "no valid error"
    ),
    "longitudinal g-formula": "The ladder at each visit takes half; the peer gives no error for the effect",
    "mediation": "Five models against the peer's one, each with a sandwich that the peer lacks. The ladder takes half",
    "calibration": (
        "The error model and its sets take a third, and the checks of the input a fifth; the peer does not calibrate"
    ),
    "survival": (
        "The errors of both causes' curves take a third, and those of five fits at the horizon another; the "
        "peer's ignore the censoring model"
    ),
    "2sls, three absorbed": "Four sandwiches with two-way clusters take 45%, and the fixed effects a quarter",
    "quantiles, continuous proxies": "The ladder's rungs take 60%",
    "kernel": "The covariates' screens take a fifth, and landmarks a sixth; the peer neither tunes nor gives errors",
    "kernel, binary": "The covariates' screens take 40%, and the 24 bridges of six folds and two arms a fifth",
    "pmmr": "The covariates' screens take 30%, and the two comparators 15%; the peer neither tunes nor gives errors",
    "kpv": "The covariates' screens take a quarter, and landmarks a sixth; the peer neither tunes nor gives errors",
    "rank": "A quarter is the search; the rest is checks of the input and the factor model, which the peer lacks",
    "naive": "On a small table, over half is the checks of the input, which the peer lacks",
}
