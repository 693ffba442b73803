"""Trains a policy and exports it. The same program as `tfgail train`; see --help."""

import sys

from tfgail.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
