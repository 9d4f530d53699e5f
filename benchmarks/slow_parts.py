"""Where profiles show the time to go, by the name of the case. The page prints those of the methods that lose."""

SLOW_PARTS = {
    "g-formula": "The ladder's terms and their joint sandwich take half, and the test for curved covariates a fifth",
    "ipw": "The peer solves one set of equations. Half of our fit is the ladder's larger bridges",
    "log-linear": "Five Newton searches against the peer's two, and a joint sandwich; the peer gives no valid error",
    "logistic": "Four Newton searches against the peer's two, then the ladder's terms and the sandwich",
    "longitudinal g-formula": "The ladder at each visit takes two thirds; the peer gives no error for the effect",
    "quantiles, continuous proxies": "The ladder's rungs take 60%",
    "kernel": "Three passes of kernel features and their Gram matrices",
    "rank": "A quarter is the search; the rest is checks of the input and the factor model, which the peer lacks",
    "naive": "On a small table, over half is the checks of the input, which the peer lacks",
}
