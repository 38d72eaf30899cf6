"""What every command does first."""

import logging
import os


def start_logging() -> None:
    """Our progress goes to stderr, so that stdout holds only results."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    for package in ("model", "export", "service"):
        logging.getLogger(package).setLevel(logging.INFO)
