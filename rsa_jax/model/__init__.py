"""Meanings, the RSA recursion, decision rules and priors. Knows nothing of time, batches or files."""
