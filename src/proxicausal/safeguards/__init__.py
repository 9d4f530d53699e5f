"""A method computes one stated estimator. Whatever then changes its answer is a named safeguard.

The rules that several families share are here, each beside its verdict. A rule that one family needs is in that family.
"""

from .answer import Answer, Fit
from .rules import Correct, Finding, Refit, Refuse, Safeguard, Unbounded, Union
from .runner import SafeguardNames, Safeguards
