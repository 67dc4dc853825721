import numpy as np
import pytest

import model_zoo
from tests.parity.timm_logits import FILE, MODELS, drawn_images


@pytest.mark.parametrize("model", MODELS)
def test_pretrained_logits_are_timms_on_drawn_images(model):
    net = model_zoo.get_model(model, pretrained=True)
    logits = net(np.stack([net.preprocess(image) for image in drawn_images()]))
    np.testing.assert_allclose(logits, np.load(FILE)[model], rtol=0, atol=2e-3)
