"""`serve`: its answers, its refusals, and the way that it stops."""

import http.client
import io
import json
import resource
import socket
import sys
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from imgclsmob_tp import Config, calibrate, export, predict
from imgclsmob_tp.apps.listener import Listener
from imgclsmob_tp.apps.serve import TOKEN_VARIABLE
from tests.data.writers import put
from tests.evaluation.stand_ins import classes, write_reader, write_table
from tests.support import wait_until
from tests.web.serving import command, in_thread, metric, near


@pytest.fixture(scope="module")
def calibrated(trained, colours, tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "model.safetensors"
    calibrate(Config(resume=trained, data_dir=colours, num_data_workers=0), path)
    return path


@pytest.fixture(scope="module")
def exported(calibrated):
    def path_of(format):
        if not (path := calibrated.with_suffix(f".{format}")).exists():
            export(Config(resume=calibrated, num_data_workers=0), format, path)
        return path

    return path_of


@pytest.fixture(scope="module")
def photos(colours):
    return sorted(colours.glob("val/*/*"))


@pytest.fixture
def photo(photos):
    return photos[0].read_bytes()


def expected(photos, **settings):
    answers = predict(Config(**settings, num_data_workers=0), photos)
    return near([answer | {"file": path.name} for answer, path in zip(answers, photos, strict=True)])


def form(photos):
    return [("file", (path.name, path.read_bytes())) for path in photos]


def encoded(size, format):
    Image.new("1", size).save(file := io.BytesIO(), format)
    return file.getvalue()


@contextmanager
def held(classifier):
    """The model takes no further batch until the end of this."""
    release, answers = threading.Event(), classifier.model.answers
    classifier.model.answers = lambda *inputs: release.wait() and answers(*inputs)
    try:
        yield
    finally:
        release.set()


def unfinished(client, data):
    """A connection that has sent a request, all but the last byte."""
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=60)
    connection.request("POST", "/predict", data[:-1], {"Content-Length": str(len(data))})
    return closing(connection)


def test_a_body_or_a_form_gets_what_predict_writes(calibrated, photos, cli):
    cli("predict", ["--resume", calibrated, "--top-k", 2, "--json", "p.json", "-j", 0, *photos])
    written = [each | {"file": Path(each["file"]).name} for each in json.loads(Path("p.json").read_text())]
    with in_thread({"resume": calibrated, "top_k": "2"}) as (_, client):
        assert client.post("/predict", files=form(photos)).json() == near(written)
        as_curl = {"Content-Type": "application/x-www-form-urlencoded"}
        reply = client.post("/predict", content=photos[0].read_bytes(), headers=as_curl)
        assert reply.json() == near([written[0] | {"file": None}])
        reds = sum(each["top"][0]["label"] == "red" for each in written)
        assert metric(client, 'answers_total{kind="class",label="red",target=""}') == reds > 0
        assert metric(client, 'requests_total{status="200"}') == 2
        described, api = client.get("/model").json(), client.get("/openapi.json").json()
    assert described["classes"] == ["blue", "green", "red"] and "training" not in described
    assert set(api["paths"]) == {"/predict", "/model", "/health", "/metrics"}
    assert written[0].keys() <= api["components"]["schemas"]["Prediction"]["properties"].keys()


@pytest.mark.slow
def test_a_run_and_an_ensemble_on_two_towers(trained, reference, photos):
    model = {"resume": trained, "ensemble": str(reference(input_size=24)), "tta": True}
    with in_thread(model | {"num_gpus": 2, "device": "cpu", "batch_size": 4}) as (_, client):
        assert client.post("/predict", files=form(photos)).json() == expected(photos, **model)


@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_an_export_needs_no_tensorflow_and_sigterm_finishes_its_requests(format, exported, photos, photo):
    for module in ("tensorflow", "keras", "tensorpack"):
        put(f"without/{module}.py", "raise SystemExit('TensorFlow was imported')")
    environment = {"PYTHONPATH": f"{Path('without').absolute()}:{Path(__file__).parents[2]}"}
    with command({"resume": exported(format)}, environment) as (process, client):
        assert client.base_url.host == "127.0.0.1"
        assert client.post("/predict", files=form(photos)).json() == expected(photos, resume=exported(format))
        with unfinished(client, photo) as connection:
            wait_until(lambda: metric(client, "queued_images") == 1)
            process.terminate()
            wait_until(lambda: "LISTEN" not in {each.status for each in psutil.Process(process.pid).net_connections()})
            connection.send(photo[-1:])
            assert json.load(connection.getresponse())[0]["top"][0]["label"] == "blue"
        assert (process.wait(60), process.stderr.read()) == (0, "")


def test_waiting_requests_share_a_batch_and_a_bad_one_harms_no_other(calibrated, photos, photo):
    bad = {b"text": "not a JPEG", photo[: len(photo) // 2]: "cannot be read", b"": "no image"}
    with in_thread({"resume": calibrated}) as (classifier, client), ThreadPoolExecutor(12) as clients:
        with held(classifier):
            replies = [clients.submit(client.post, "/predict", files=form([path])) for path in photos[::2]]
            for data, cause in bad.items():
                reply = client.post("/predict", content=data)
                assert reply.status_code == 400 and cause in reply.json()["detail"]
            wait_until(lambda: metric(client, "batch_size_sum") + len(classifier._batcher._waiting) == 12)
        assert [reply.result().json()[0] for reply in replies] == expected(photos[::2], resume=calibrated)
        assert metric(client, "batch_size_count") <= 2
        mixed = client.post("/predict", files=[("a", ("notes.txt", b"text")), *form(photos[:1])])
    assert mixed.status_code == 400 and mixed.json()["detail"].startswith("notes.txt cannot be read")
    assert mixed.json()["predictions"] == expected(photos[:1], resume=calibrated)


def test_no_path_or_url_is_opened(calibrated, photos):
    with in_thread({"resume": calibrated}) as (_, client), socket.create_server(("127.0.0.1", 0)) as bystander:
        for name in (str(photos[0]), f"http://127.0.0.1:{bystander.getsockname()[1]}/a.jpg"):
            ways = [{"content": name}, {"json": {"url": name}}, {"params": {"file": name}}]
            ways += [{"files": {"file": (None, name)}}, {"files": {"file": (name, b"")}}]
            assert {client.post("/predict", **way).status_code for way in ways} == {400}
        bystander.setblocking(False)
        with pytest.raises(BlockingIOError):
            bystander.accept()
        broken = client.post("/predict", content=b"x", headers={"Content-Type": "multipart/form-data"})
        assert broken.status_code == 400 and "boundary" in broken.text


def test_too_many_bytes_pixels_or_files_get_413(calibrated, photos, photo):
    with in_thread({"resume": calibrated}, request_bytes=200 * 1024, queued_images=4) as (_, client):
        ways = {
            "200 KiB": [{"content": bytes(200 * 1024 + 1)}, {"content": iter([bytes(150_000)] * 2)}],
            "67,108,864 pixels": [{"content": encoded((side, side), "PNG")} for side in (8200, 14_000)],
            "Too many files": [{"files": form(photos[:5])}],
        }
        for cause, way in ((cause, way) for cause, own in ways.items() for way in own):
            reply = client.post("/predict", **way)
            assert reply.status_code == 413 and cause in reply.json()["detail"]
        # urllib asks for the connection to be closed, and reads nothing before it has sent everything.
        with pytest.raises(urllib.error.HTTPError, match="413"):
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            opener.open(str(client.base_url.join("/predict")), bytes(30_000_000))
        assert client.post("/predict", content=photo).is_success and metric(client, "queued_images") == 0


@pytest.mark.parametrize("unit", ["images", "bytes"])
def test_a_full_queue_gets_503_and_empties(unit, calibrated, photo):
    limit = {f"queued_{unit}": 2 if unit == "images" else 2 * len(photo)}
    with in_thread({"resume": calibrated}, **limit) as (classifier, client), ThreadPoolExecutor(2) as clients:
        with held(classifier):
            replies = [clients.submit(client.post, "/predict", content=photo) for _ in range(2)]
            wait_until(lambda: classifier._bytes.used == 2 * len(photo))
            refused = client.post("/predict", content=photo)
            assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1") and unit in refused.text
            assert client.get("/health").json() == {"status": "ok"}
        assert all(reply.result().is_success for reply in replies)
        assert client.post("/predict", content=photo).is_success


def test_a_client_that_stalls_or_leaves_gives_its_place_back(calibrated, photo):
    with in_thread({"resume": calibrated}, upload_seconds=0.5) as (_, client):
        with unfinished(client, photo) as connection:
            assert connection.getresponse().status == 408
        with unfinished(client, photo):
            pass
        wait_until(lambda: metric(client, "request_seconds_count") == 2)
        assert metric(client, "queued_images") == 0


def test_more_connections_than_descriptors_stop_no_request(exported, photo):
    few_files = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))}
    with command({"resume": exported("tflite")}, **few_files) as (process, client), ExitStack() as held_open:
        for _ in range(130):
            held_open.enter_context(socket.create_connection(("127.0.0.1", client.base_url.port)))
        for _ in range(70):
            held_open.enter_context(unfinished(client, photo))
        assert client.get("/health", timeout=30).is_success  # before any of those has run out of time
        held_open.close()
        burst = [held_open.enter_context(unfinished(client, photo)) for _ in range(150)]
        for connection in burst:
            connection.send(photo[-1:])
        assert {connection.getresponse().status for connection in burst} == {200}
        process.terminate()
        assert (process.wait(60), process.stderr.read()) == (0, "")


def test_a_class_name_that_is_not_utf8_is_counted():
    write_table("red.csv", np.array([[8, -8, -8]]))
    with in_thread({"resume": write_reader("m.safetensors", classes("caf\udce9", "b", "c"))}) as (_, client):
        assert (
            client.post("/predict", content=Path("red0.png").read_bytes()).json()[0]["top"][0]["label"] == "caf\udce9"
        )
        assert metric(client, r'answers_total{kind="class",label="caf\\udce9",target=""}') == 1


def test_the_server_outlives_a_failure_of_the_model(calibrated, photo, monkeypatch, capsys):
    with in_thread({"resume": calibrated}) as (classifier, client):
        with monkeypatch.context() as patch:
            patch.setattr(classifier.model, "answers", lambda *inputs: 1 / 0)
            assert client.post("/predict", content=photo).status_code == 500
        assert client.post("/predict", content=photo).is_success
    assert "division by zero" in capsys.readouterr().err


def test_a_token_guards_all_that_tells_of_the_model(exported, photo):
    with command({"resume": exported("tflite")}, {TOKEN_VARIABLE: "sesame\n"}) as (_, client):
        for header, status in ((None, 401), ("Bearer sesam", 401), (b"Bearer \xe9", 401), ("Bearer sesame", 200)):
            headers = {"Authorization": header, "Host": "behind.a.proxy"} if header else {}
            replies = [client.get(route, headers=headers) for route in ("/model", "/metrics")]
            replies.append(client.post("/predict", content=photo, headers=headers))
            assert {reply.status_code for reply in replies} == {status}
        for route in ("/", "/docs", "/health", "/openapi.json"):
            assert (reply := client.get(route)).is_success and "green" not in reply.text


def test_without_a_token_loopback_answers_only_to_its_own_names(calibrated):
    with in_thread({"resume": calibrated}) as (_, client):
        for host, status in (("localhost:1", 200), ("[::1]:1", 200), ("another.site", 403)):
            assert client.get("/model", headers={"Host": host}).status_code == status


@pytest.mark.parametrize(("token", "is_loopback"), [("", False), ("sesame", False), ("", True)])
def test_an_open_server_without_a_token_warns(token, is_loopback, calibrated, cli, monkeypatch):
    """The listener only claims to be open, so that the test opens no port to the network."""
    monkeypatch.setattr(Listener, "is_loopback", property(lambda _: is_loopback, lambda *_: None), raising=False)
    monkeypatch.setattr(Listener, "run", lambda *_: None)
    monkeypatch.setenv(TOKEN_VARIABLE, token)
    printed = cli("serve", {"resume": calibrated, "port": 0})
    assert ("without a token" in printed) == (not token and not is_loopback)


def test_what_cannot_be_served_is_refused(calibrated, cli, monkeypatch):
    assert "--resume" in cli("serve", {"port": 0}, status=2)
    assert "no flag --image-column" in cli("serve", {"resume": calibrated, "image_column": "a"}, status=2)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert 'pip install ".[serve]"' in cli("serve", {"resume": calibrated, "port": 0}, status=2)


@pytest.mark.slow
def test_ten_thousand_requests_get_their_own_answers_in_flat_memory(exported):
    random = np.random.default_rng(0)
    files = [Path(f"{number}.png") for number in range(500)]
    for path in files:
        pixels = random.normal(random.uniform(0, 255, 3), 30, (*random.integers(40, 200, 2), 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    answers, contents = expected(files, resume=exported("onnx")), [path.read_bytes() for path in files]
    faults = [(b"text", 400), (contents[0][:300], 400), (b"", 400), (encoded((9000, 9000), "PNG"), 413)]

    def ask(number):
        index = number * 7 % len(files)
        data, status = faults[number // 10 % len(faults)] if number % 10 == 0 else (contents[index], 200)
        name = f"{number}.png" if number % 3 else None
        reply = client.post("/predict", **{"files": {"file": (name, data)}} if name else {"content": data})
        assert reply.status_code == status
        assert reply.json() == [answers[index] | {"file": name}] if status == 200 else reply.json()["detail"]

    with command({"resume": exported("onnx")}) as (process, client), ThreadPoolExecutor(16) as clients:
        server, megabytes = psutil.Process(process.pid), []
        for first in range(0, 10_000, 1000):
            list(clients.map(ask, range(first, first + 1000)))
            megabytes.append(server.memory_info().rss / 1e6)
        assert (metric(client, "images_total"), metric(client, "request_seconds_count")) == (9000, 10_000)
        assert metric(client, "batch_size_count") < 9000
    print("Megabytes after each thousand:", np.round(megabytes, 1))
    assert megabytes[-1] - megabytes[1] < 10  # keeping the uploads would take some 300
