"""transformers on PyTorch, behind timm's loader."""

from transformers import AutoModel

from sides.with_timm import embed_with


def embed(data: str, batch_size: int) -> None:
    net = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    embed_with(lambda images: net(images).last_hidden_state, data, batch_size)
