"""Ways to start `serve`: as the command, or on a thread with other limits."""

import threading
from contextlib import contextmanager

import httpx
import pytest

from imgclsmob_tp import Config
from imgclsmob_tp.apps.listener import Listener
from imgclsmob_tp.apps.serve.app import make_app
from imgclsmob_tp.apps.serve.classifier import Classifier
from imgclsmob_tp.apps.serve.limits import Limits
from imgclsmob_tp.apps.serve.serve import served_model
from tests.support import start


@contextmanager
def command(settings, env=None, **options):
    """The process, and a client for the URL that it prints."""
    with start("serve", {"port": 0} | settings, env, **options) as process:
        try:
            line = next((line for line in process.stdout if "http://" in line), None)
            assert line, process.stderr.read()
            with httpx.Client(base_url=line.split()[-1], trust_env=False, timeout=120) as client:
                yield process, client
        finally:
            process.kill()


@contextmanager
def listening(app):
    """A client for an app that is served on a thread."""
    with Listener("a test", 0) as listener, httpx.Client(base_url=listener.url, trust_env=False, timeout=120) as client:
        thread = threading.Thread(target=listener.run, args=(app, "Serving at"))
        thread.start()
        try:
            client.get("/health", headers={"Connection": "close"})
            yield client
        finally:
            listener.stop()
            thread.join()


@contextmanager
def in_thread(settings, token="", **limits):
    """The classifier, and a client."""
    with (
        served_model(Config(**settings)) as model,
        Classifier(model, Limits(**limits), 2) as classifier,
        listening(make_app(classifier, token, True)) as client,
    ):
        yield classifier, client


def metric(client, name):
    lines = client.get("/metrics").text.splitlines()
    return next((float(line.split()[-1]) for line in lines if line.startswith(f"imgclsmob_tp_{name} ")), 0)


def near(answer):
    """An answer to compare with. The size of a batch may change the last digits."""
    if isinstance(answer, dict):
        return {key: near(value) for key, value in answer.items()}
    if isinstance(answer, list):
        return list(map(near, answer))
    return pytest.approx(answer, abs=1e-4) if isinstance(answer, float) else answer
