"""A batch reaches TensorFlow without a copy, and is never overwritten while it is in use."""

from itertools import count, islice

import numpy as np
import pytest
import tensorflow as tf

from imgclsmob_tp.data.loading.loader import Loader, Request
from imgclsmob_tp.training.engine.dataflows import named_arrays
from tests.data.test_loader import IndexReader


def batches(loader):
    return (batch.images for batch in loader.load(Request(np.full(8, number)) for number in count()))


def test_tensorflow_holds_the_workers_own_memory_for_as_long_as_it_needs():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session, Loader(IndexReader(), (8, 8), 8, 1) as loader:
        queue, fed = tf.queue.FIFOQueue(50, tf.uint8), tf.compat.v1.placeholder(tf.uint8)
        put, take, stream = queue.enqueue(fed), queue.dequeue(), batches(loader)
        for number, images in enumerate(islice(stream, 40)):
            assert images.ctypes.data % 64 == 0
            session.run(put, {fed: (half := images[4:])})
            half += 100  # only if nothing was copied does this reach the queue
            assert (images[:4] == number).all()
        assert [np.unique(session.run(take)).tolist() for _ in range(40)] == [[100 + number] for number in range(40)]


def test_slots_are_used_again():
    with Loader(IndexReader(), (8, 8), 8, 1) as loader:
        addresses = [images.ctypes.data for images in islice(batches(loader), 40)]
    assert len(set(addresses)) <= 5


@pytest.mark.parametrize("values", [np.arange(24.0).reshape(2, 3, 4).T[1:], 3, [], [True], ["text"]], ids=str)
def test_a_dataflows_arrays_are_copied_once(values):
    (copy,) = named_arrays([values], [tf.TensorSpec(None, name="values")]).values()
    np.testing.assert_array_equal(copy, np.array(values), strict=True)
    assert not np.shares_memory(copy, values)
    assert copy.dtype.kind == "U" or not copy.size or (copy.ctypes.data % 64 == 0 and copy.flags.c_contiguous)
