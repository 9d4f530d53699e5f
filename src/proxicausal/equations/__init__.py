"""The estimating equations that studies share. Nothing here knows of causal roles or column names."""
