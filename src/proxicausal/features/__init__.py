"""Bases in which bridges are written: splines, Nyström features and transforms."""
