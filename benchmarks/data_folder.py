"""Where the real data sets are. CONTRIBUTING.md lists them."""

import os
from pathlib import Path

_BESIDE_CHECKOUT = Path(__file__).absolute().parents[2] / "shared" / "data"
SHARED = Path(os.environ.get("IMGCLSMOB_TP_TEST_DATA") or _BESIDE_CHECKOUT).expanduser().absolute()
