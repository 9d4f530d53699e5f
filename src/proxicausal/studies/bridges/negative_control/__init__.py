"""A test for hidden confounding that needs only one proxy (Lipsitch, Tchetgen Tchetgen and Cohen 2010)."""

from .api import negative_control_test
