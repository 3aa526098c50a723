"""What to simulate: the experiment file, validated. Nothing here imports JAX."""
