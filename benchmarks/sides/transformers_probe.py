"""What a user would write in place of `probe`: transformers' DINOv2-S, and scikit-learn's logistic regression.

python transformers_probe.py DIR SIDE
"""

import sys

import torch
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torchvision import datasets, transforms
from transformers import AutoModel


def embed(model: torch.nn.Module, folder: str, side: int) -> tuple[torch.Tensor, list[int]]:
    resize = transforms.Resize(int(side / 0.875), transforms.InterpolationMode.BICUBIC)
    normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    images = datasets.ImageFolder(
        folder, transforms.Compose([resize, transforms.CenterCrop(side), transforms.ToTensor(), normalise])
    )
    with torch.inference_mode():
        tokens = (model(batch).last_hidden_state for batch, _ in torch.utils.data.DataLoader(images, 32))
        return torch.cat([torch.cat([each[:, 0], each[:, 1:].mean(1)], 1) for each in tokens]), images.targets


if __name__ == "__main__":
    backbone = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    train, val = (embed(backbone, f"{sys.argv[1]}/{part}", int(sys.argv[2])) for part in ("train", "val"))
    head = make_pipeline(StandardScaler(), LogisticRegressionCV(Cs=[0.001, 0.01, 0.1, 1], max_iter=1000)).fit(*train)
    print(f"the script: error {1 - head.score(*val):.3f}")
