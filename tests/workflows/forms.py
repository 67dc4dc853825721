"""Pages of two printed forms, each filled in with its own text."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont


def page(form, seed, size=(620, 877), fields=8, letters=13):
    random, scale = np.random.default_rng(seed), size[0] / 620
    image = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(letters * scale)
    draw.rectangle([scale * each for each in (30, 30, 590 - 250 * form, 90)], fill=(40, 40, 90))
    for row in range(12):
        top = scale * (130 + (55 - 6 * form) * row)
        draw.rectangle([scale * 30, top, scale * 590, top + scale * 40], outline="black")
        draw.text((scale * 40, top + scale * 12), f"Question {row + 1} of form {form}", "black", font)
        if row < fields:
            words = "".join(random.choice(list("abcdefghijklmnopqrstuvwxyz   0123456789"), 24))
            draw.text((scale * 260, top + scale * 12), words, "black", font)
    return image
