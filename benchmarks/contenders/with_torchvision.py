"""torchvision's side of the races. It cannot read records, so it gets a file for each image."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from harness import Task, built_once, cores, serve
from PIL import Image
from torchvision.io import decode_image
from torchvision.transforms import v2

# Both give uint8 tensors, which PyTorch resizes with SIMD, and faster than Pillow does.
DECODERS = {
    "torchvision": lambda path: decode_image(path, "RGB"),
    "pillow": lambda path: v2.functional.pil_to_tensor(Image.open(path)),
}


class Crops(torch.utils.data.Dataset):
    def __init__(self, task: Task) -> None:
        self.paths = sorted(map(str, Path(task["folder"]).iterdir()))
        self.decoder = task["decoder"]
        self.crop = v2.RandomResizedCrop(224, antialias=True)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> Any:
        # Channels last is how the pixels lie in memory, so stacking them is a plain copy.
        return self.crop(DECODERS[self.decoder](self.paths[number])).permute(1, 2, 0)


@built_once
def random_crops(task: Task) -> Any:
    return torch.utils.data.DataLoader(
        Crops(task), 32, shuffle=True, num_workers=cores(), persistent_workers=True
    )


if __name__ == "__main__":
    serve({"random_crops": random_crops}, lambda task, item: {"image": item.numpy()})
