"""Out-of-fold canonical summaries of many proxies, for every bridge."""

from .summariser import Summariser
