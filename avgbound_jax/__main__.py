"""`python -m avgbound_jax` is the `avgbound` command."""

import sys

from avgbound_jax._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
