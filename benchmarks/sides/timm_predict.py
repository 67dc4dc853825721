"""What a user would write in place of `predict` on one photo, for a DINOv2-S with a head of five classes.

python timm_predict.py WEIGHTS [PHOTO]       Without a photo it saves weights, whose values take no time.
"""

import sys

import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

if __name__ == "__main__":
    net = timm.create_model("vit_small_patch14_dinov2", img_size=224, num_classes=5).eval()
    if len(sys.argv) == 2:
        save_file(net.state_dict(), sys.argv[1])
        sys.exit()
    net.load_state_dict(load_file(sys.argv[1]))
    prepare = timm.data.create_transform(224, interpolation="bicubic")
    with torch.inference_mode():
        print(net(prepare(Image.open(sys.argv[2]).convert("RGB"))[None]).softmax(1))
