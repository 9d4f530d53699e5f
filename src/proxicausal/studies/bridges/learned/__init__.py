"""The bridge whose covariates are learned, and its conditional effects."""

from .method import Learned
