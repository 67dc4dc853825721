"""`label`: a local server for labelling and correcting images in the browser."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from imgclsmob_tp.config import Config
from imgclsmob_tp.runtime.logs import counted, log
from imgclsmob_tp.runtime.outputs import guarded
from imgclsmob_tp.web.labelling.workbench import Workbench
from imgclsmob_tp.web.listener import Listener
from imgclsmob_tp.workflows.labelling.session import Session, check_paths
from imgclsmob_tp.workflows.labelling.store import locked


@guarded()
def label(config: Config, labels: Path, port: int = 0, ignore_labels: bool = False) -> dict[str, Any]:
    """Serve until Ctrl-C or the page's own button. Gives the counts, and the commands that come next."""
    check_paths(config.data, labels)
    with locked(labels), Listener("label", port) as listener:
        from imgclsmob_tp.web.labelling.access import Access
        from imgclsmob_tp.web.labelling.routes import make_app

        session = Session(config, labels, ignore_labels)
        session.adopt_labels()
        bench, access = Workbench(session), Access()
        listener.url += f"?token={access.token}"
        log.info(f"{len(session.store.rows):,} of {len(session.pool):,} images have a label in %s.", labels)
        with bench.embedding():
            listener.run(make_app(bench, access, listener.stop), "Ctrl-C stops the server. Label the images at")
            found = bench.outcome()
            log.info(f"{found['labelled']:,} labels are in %s.", labels)
            if lost := bench.status()["lost"]:
                log.warning("%s lacks %s that it had. The page puts them back.", labels, counted(lost, "label"))
            if found["labelled"]:
                log.info("Fit a model to them with:\n  %s", found["commands"]["probe"])
    return found
