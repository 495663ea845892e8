import sys

from mthol.cli import main

sys.exit(main())
