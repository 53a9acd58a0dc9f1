"""The process that `run_study` starts for each model."""

import sys
from pathlib import Path

from vlmbias.study.worker import main

if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
