"""The same samples, written by other libraries in each format."""

import http.server
import resource
import threading
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import tensorflow as tf
import webdataset

from imgclsmob_tp import Config
from imgclsmob_tp.data.held_out import open_unseen
from imgclsmob_tp.data.resolve import Dataset
from imgclsmob_tp.formats.record import History


def opened(spec, **settings):
    return open_validation_data(Config(val_data=spec, **{"num_data_workers": 0} | settings).data)


def contents(source):
    """Each sample's bytes and label name."""
    return [(source.read(index), source.label_name(index)) for index in range(len(source))]


def folder_samples(folder):
    """File, class name and class number of each image."""
    classes = sorted(path.name for path in folder.iterdir())
    return [(path, path.parent.name, classes.index(path.parent.name)) for path in sorted(folder.glob("*/*"))]


def write_tars(pattern, samples, per_shard, label=lambda name, number: {"cls": number}, extension="jpg"):
    for shard, start in enumerate(range(0, len(samples), per_shard)):
        Path(pattern % shard).parent.mkdir(parents=True, exist_ok=True)
        with webdataset.TarWriter(pattern % shard) as writer:
            for index, (path, name, number) in enumerate(samples[start : start + per_shard], start):
                data = path.read_bytes()
                writer.write({"__key__": f"dir.v1/{index:04}", extension: data, **label(name, number)})


def example(record):
    def feature(value):
        if isinstance(value, int | list):
            return tf.train.Feature(int64_list=tf.train.Int64List(value=value if isinstance(value, list) else [value]))
        return tf.train.Feature(
            bytes_list=tf.train.BytesList(value=[value.encode() if isinstance(value, str) else value])
        )

    features = tf.train.Features(feature={name: feature(value) for name, value in record.items()})
    return tf.train.Example(features=features).SerializeToString()


def write_tfrecord(path, records, compression=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(example(record))


@contextmanager
def serving(folder, drops=0, busy=0):
    """A loopback server's URL and its count of downloads.

    For each shard, it answers 503 to the first `busy` requests of each method, and cuts the first `drops` downloads.
    """
    downloads, requests = Counter(), Counter()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            requests[self.command, self.path] += 1
            if requests[self.command, self.path] > busy or self.path.endswith((".json", ".txt")):
                return super().send_head()
            self.send_response(503)
            self.send_header("Retry-After", "7")
            self.send_header("Content-Length", "0")
            return self.end_headers()

        def copyfile(self, source, output):
            name = self.path.rpartition("/")[2]
            downloads[name] += 1
            data = source.read()
            is_dropped = downloads[name] <= drops and not name.endswith((".json", ".txt"))
            output.write(data[: len(data) // 2] if is_dropped else data)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(Handler, directory=Path(folder).absolute())
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", downloads
        server.shutdown()


@contextmanager
def full_disk(room):
    """No file of this process can grow past `room` bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def open_parts(settings, lazy):
    return Dataset(settings, lazy).parts


def open_training_data(settings, lazy=True):
    data = Dataset(settings, lazy)
    data.check_for_training()
    return data


def open_validation_data(settings, lazy=True):
    return open_unseen(Dataset(settings, lazy), "val", {"a new model": History()}).source
