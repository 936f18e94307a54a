"""`python -m adloom.flows.cli`, which is how a scheduled run starts."""

from .main import main

main()
