"""NAME:SPLIT is taken apart by its spelling alone, before anything is opened."""

import pytest

from imgclsmob_tp.data.layouts.specs import name_and_split


@pytest.mark.parametrize(
    "host", ["http://127.0.0.1", "https://localhost", "http://me:secret@127.0.0.1", "http://[::1]"]
)
@pytest.mark.parametrize("rest", ["", "/", "/a.tar", "/a-{0..3}.tar", "/set", "?a=b", "#a", " ", ".", "[:5]", "+val"])
def test_a_url_keeps_its_port(host, rest):
    assert name_and_split(f"{host}:8123{rest}") == (f"{host}:8123{rest}", None)


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("http://127.0.0.1:8123", "train"),
        ("http://127.0.0.1:8123/set", "train[:5]"),
        ("http://127.0.0.1:8123/set", "2019"),
        ("set", "2019_val"),
        ("set", "test.hard+val"),
    ],
)
def test_a_split_follows_the_name(name, split):
    assert name_and_split(f"{name}:{split}") == (name, split)
