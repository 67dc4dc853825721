import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from imgclsmob_tp import Config, label
from imgclsmob_tp.apps.label.access import Access
from imgclsmob_tp.apps.label.label import resolve_request
from imgclsmob_tp.apps.label.routes import make_app
from imgclsmob_tp.apps.label.session import Session
from imgclsmob_tp.apps.label.workbench import Workbench
from tests.support import COLOURS, TINY_NETS, start, wait_until, write_image
from tests.workflows.labelling.support import Page


@pytest.fixture(scope="session")
def _unsorted(tmp_path_factory, backbone):
    """Their features are in the cache, so that a server starts quickly."""
    folder = tmp_path_factory.mktemp("unsorted") / "photos"
    for number in range(180):
        name = list(COLOURS)[number % 3]
        write_image(folder / f"{number:03}-{name}.png", COLOURS[name], [7, number])
    config = Config(data_dir=folder, resume=backbone, model_code=TINY_NETS, num_data_workers=0)
    label(config, folder.parent / "labels.csv", next=1)
    return folder


@pytest.fixture
def unsorted(_unsorted):
    """180 images in the folder `photos`, each with its colour in its name."""
    return Path(shutil.copytree(_unsorted, "photos"))


@pytest.fixture
def page(backbone, unsorted):
    """Opens the routes in this process, and waits for the features. An earlier page then stops watching its file."""
    with ExitStack() as stack, ExitStack() as threads:

        def opened(labels="labels.csv", ignore_labels=False, **settings):
            threads.close()
            config = Config(**{"data_dir": unsorted, "resume": backbone, "num_data_workers": 0} | settings)
            session = Session(resolve_request(config), Path(labels), ignore_labels)
            session.adopt_labels()
            bench, access = Workbench(session), Access()
            threads.enter_context(bench.embedding())
            client = stack.enter_context(TestClient(make_app(bench, access, lambda: None), "http://127.0.0.1:8000"))
            wait_until(lambda: bench.status()["canReview"] or bench.status()["modelProblem"])
            assert not bench.status()["modelProblem"]
            return Page(client, access.token, session.pool.files)

        yield opened


@pytest.fixture
def server(backbone, unsorted):
    """Starts the real command. Gives its process and its URL."""
    processes = []

    def started(**settings):
        flags = {"data_dir": unsorted, "labels": "labels.csv", "resume": backbone, "num_data_workers": 0}
        processes.append(process := start("label", flags | {"model_code": TINY_NETS} | settings))
        url = next((line.split()[-1] for line in process.stdout if "http://" in line), None)
        assert url, process.stderr.read()
        return process, url

    yield started
    for process in processes:
        process.kill()
        process.communicate()
