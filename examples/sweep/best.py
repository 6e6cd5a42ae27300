"""Prints the best of the results that `heddle cp` has put in a folder."""

import json
import sys
from pathlib import Path

results = [json.loads(path.read_text()) for path in Path(sys.argv[1]).glob("*/result.json")]
best = min(results, key=lambda result: result["error"])
line = f"y = {best['slope']:.1f}x + {best['intercept']:.1f}"
print(f"The best of {len(results)} rates is {best['rate']}: {line}")
