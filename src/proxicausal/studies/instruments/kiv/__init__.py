"""Kernel instrumental regression (Singh, Sahani and Gretton 2019)."""
