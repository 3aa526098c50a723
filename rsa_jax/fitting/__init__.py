"""Fitting a model to games that were played: their likelihood, its maximum, a posterior, and comparisons."""
