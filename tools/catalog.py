"""Write `model_zoo/catalog.csv` from the real graphs, and the tables of `docs/models.md` from that.

python tools/catalog.py               trace the networks that the catalog lacks
python tools/catalog.py --all         trace every network, which takes minutes
python tools/catalog.py --docs-only
"""

import importlib
import pkgutil
import subprocess
import sys
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).parents[1]
MARK = "<!-- Written by tools/catalog.py from here on. -->"


def catalog_text(trace_all: bool) -> str:
    from model_zoo import families, registry
    from model_zoo.trace import trace
    from model_zoo.weights.source import WeightSource
    from model_zoo.weights.table import published_weights

    lines = ["name,family,input_size,classes,params,macs"]
    for module in pkgutil.iter_modules(families.__path__):
        variants = getattr(importlib.import_module(f"model_zoo.families.{module.name}"), "VARIANTS", {})
        for name, architecture in variants.items():
            files, known = published_weights().get(name), registry._entries().get(name)
            side = files[0].preprocessing.size[0] if files else architecture.input_size
            if trace_all or not known or known.input_size != side:
                registry._entries()[name] = registry.Entry(name, side, module.name, classes=architecture.classes)
                known = trace(WeightSource.untrained(name).info)
            lines.append(f"{name},{module.name},{side},{architecture.classes},{known.params},{known.macs}")
    return "\n".join(lines) + "\n"


def docs_text() -> str:
    from model_zoo.listing import as_table, describe_models

    written = (ROOT / "docs" / "models.md").read_text().partition(MARK)[0]
    families = groupby(describe_models(), key=lambda row: row["family"])
    return (
        written + MARK + "\n" + "".join(f"\n### {name}\n\n{as_table(list(rows), 'pipe')}\n" for name, rows in families)
    )


if __name__ == "__main__":
    if "--docs-only" in sys.argv:
        (ROOT / "docs" / "models.md").write_text(docs_text())
    else:
        (ROOT / "model_zoo" / "catalog.csv").write_text(catalog_text("--all" in sys.argv))
        subprocess.run([sys.executable, __file__, "--docs-only"], check=True)  # a new process reads the new catalog
