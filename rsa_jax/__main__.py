from rsa_jax.cli.app import main

main()
