"""The entry point of `python -m relrat_gym.cli`."""

from relrat_gym.cli import main

main()
