"""Turns images or sentences into the features of a pretrained model, and saves them as an npz.

It also needs PyTorch and transformers, on which the package does not depend. Each row is encoded by
itself, and nothing is fitted, so the features are fixed without the rows.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer

from labelled import LAYOUTS, read_rows, write_rows

IMAGES, SENTENCES = "facebook/dinov2-small", "sentence-transformers/all-mpnet-base-v2"
# The means and deviations of ImageNet's channels, with which the backbone was trained.
MEANS, STDS = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
BATCH = 16


def image_encoder(name: str, side: int) -> Callable[[np.ndarray], Any]:
    """The class token and the mean of the patches' tokens, at `side` × `side` pixels."""
    model = AutoModel.from_pretrained(name, dtype=torch.bfloat16)

    def encode(images: np.ndarray) -> Any:
        pixels = torch.tensor(images).permute(0, 3, 1, 2) / 255
        pixels = torch.nn.functional.interpolate(pixels, side, mode="bicubic").clamp(0, 1)
        tokens = model(((pixels - MEANS) / STDS).bfloat16()).last_hidden_state.float()
        return torch.hstack([tokens[:, 0], tokens[:, 1:].mean(1)])

    return encode


def sentence_encoder(name: str) -> Callable[[np.ndarray], Any]:
    """The mean of the tokens, at unit length."""
    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)

    def encode(texts: np.ndarray) -> Any:
        batch = tokenizer(texts.tolist(), padding=True, truncation=True, return_tensors="pt")
        tokens = model(**batch).last_hidden_state * batch["attention_mask"][..., None]
        return torch.nn.functional.normalize(tokens.sum(1))

    return encode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=LAYOUTS)
    parser.add_argument("out", type=Path, help="the npz to write")
    parser.add_argument("--model", help=f"by default {IMAGES} or {SENTENCES}")
    parser.add_argument("--side", type=int, default=224, help="to which images are enlarged")
    options = parser.parse_args()
    parts = read_rows(options.data)
    if parts[0][0].dtype.kind == "U":
        encode = sentence_encoder(options.model or SENTENCES)
    else:
        encode = image_encoder(options.model or IMAGES, options.side)

    def features(inputs: np.ndarray) -> np.ndarray:
        starts = tqdm(range(0, len(inputs), BATCH), mininterval=10)
        return np.vstack([encode(inputs[start : start + BATCH]) for start in starts])

    with torch.inference_mode():
        write_rows(options.out, *((features(inputs), labels) for inputs, labels in parts))


if __name__ == "__main__":
    main()
