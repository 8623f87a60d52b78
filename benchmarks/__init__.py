"""memroute beside its peers, at scale, and under other defaults. Run it as `python -m benchmarks`."""

import os
import sys
from pathlib import Path

TRAINING = Path(__file__).parents[1] / "training"
sys.path.append(str(TRAINING))  # its scripts import one another by name, and the data sets are read by theirs

# The peers' libraries read these as they are imported, and Hindsight's server inherits them.
os.environ.update(MEM0_TELEMETRY="False", HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")
