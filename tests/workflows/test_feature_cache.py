import random

import numpy as np
import pytest

from imgclsmob_tp import RunError
from imgclsmob_tp.runtime.cache import scratch_array
from imgclsmob_tp.tools.features.feature_cache import open_feature_cache
from tests.data.support import full_disk

KEYS = [bytes([number]) * 16 for number in range(60)]
VECTORS = np.random.default_rng(0).normal(size=(60, 1500)).astype(np.float32)


@pytest.mark.parametrize("noise", [False, True], ids=["zeros", "noise"])
def test_damaged_sectors_never_give_a_wrong_vector(noise, own_cache):
    with open_feature_cache(1) as cache:
        cache.put(KEYS, VECTORS)
        (file,) = own_cache.rglob("*.sqlite")
        whole, draw, losses = file.read_bytes(), random.Random(0), 0
        # The first sectors hold the schema and the indexes, and the others mostly vectors.
        for sector in [*range(0, 56, 3), *draw.sample(range(len(whole) // 512), 20)]:
            damage = draw.randbytes(512) if noise else bytes(512)
            file.write_bytes(whole[: 512 * sector] + damage + whole[512 * (sector + 1) :])
            found = cache.get(KEYS)
            assert all(own is None or np.array_equal(own, right) for own, right in zip(found, VECTORS, strict=True))
            losses += any(own is None for own in found)
            cache.put(KEYS, VECTORS)
            np.testing.assert_array_equal(cache.get(KEYS), VECTORS)
    assert losses >= 15


def test_a_full_disk_is_named_and_costs_no_stored_vector(own_cache):
    with open_feature_cache(1) as cache:
        cache.put(KEYS[:2], VECTORS[:2])
        for write in (lambda: cache.put(KEYS, VECTORS), lambda: scratch_array((1000, 1000), np.float32)):
            with pytest.raises(RunError, match=f"{own_cache}.*IMGCLSMOB_TP_CACHE"), full_disk(100_000):
                write()
        np.testing.assert_array_equal(cache.get(KEYS[:2]), VECTORS[:2])
