"""`python -m trainwatch_tui`."""

import sys

from trainwatch_tui.cli import main

sys.exit(main())
