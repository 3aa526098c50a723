"""Batching a function of one run so that a CPU's vector lanes each hold a run. Knows nothing of the model."""
