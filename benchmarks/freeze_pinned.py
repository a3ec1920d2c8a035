"""Write tests/data/pinned.json from the proxsurr that Python imports.

With no arguments it writes every case. Otherwise it writes those whose names start with one of the
arguments and keeps the rest, so that an intended change cannot hide an unintended one.
"""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from test_pinned import CASES, PINNED, numbers

prefixes = tuple(sys.argv[1:])
pinned = json.loads(PINNED.read_text()) if prefixes else {}
for case in CASES:
    if case.startswith(prefixes or ""):
        # As text, since JSON has no NaN or infinity.
        pinned[case] = {
            name: " ".join(f"{value:.12g}" for value in values)
            for name, values in numbers(case).items()
        }
PINNED.write_text(json.dumps(pinned, indent=1) + "\n")
