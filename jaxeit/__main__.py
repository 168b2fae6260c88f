"""`python -m jaxeit` is the `jaxeit` command."""

from jaxeit.cli import main

main()
