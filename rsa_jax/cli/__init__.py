"""The `rsa-jax` command. Its modules import nothing heavy until a command runs."""
