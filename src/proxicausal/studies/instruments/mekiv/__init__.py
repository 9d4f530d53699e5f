"""The law of a hidden treatment from two readings, which makes KIV into MEKIV (Zhu et al. 2022)."""
