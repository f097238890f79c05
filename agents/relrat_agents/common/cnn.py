"""A small convolutional feature extractor for the images among a network's inputs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relrat_gym._utils.optional_imports import import_extra

torch = import_extra("torch", "sb3")

# These three determine the shapes of saved parameters, so they are part of the file formats.
FILTER_COUNT = 16  # the output channels of each convolution
MAX_OUTPUT_SIDE = 6  # convolutions are added until the feature map is at most this many cells across
MAX_SYMBOLIC_SIDE = 16  # an image up to this size is taken for a grid of symbols, in which each cell matters
_STACKS_KEY = "stacks"  # the prefix of the keys of `state_dict`, which are in saved agents and rewards


class ImageFeatureExtractor(torch.nn.Module):  # type: ignore[name-defined]
    """Maps flat input rows to the convolutional features of each image, followed by the other inputs.

    Args:
        n_inputs: The length of an input row.
        image_regions: The columns and the shape of each image. The channel axis is the first if that is
            shorter than the last, and otherwise the last.

    Attributes:
        output_size: The length of an output row.
    """

    def __init__(self, n_inputs: int, image_regions: Sequence[tuple[slice, tuple[int, ...]]]) -> None:
        super().__init__()
        self.image_regions = image_regions
        self.non_image_mask = np.ones(n_inputs, bool)
        stacks = torch.nn.ModuleList()
        for columns, shape in image_regions:
            self.non_image_mask[columns] = False
            _, channel_count, height, width = _move_channels_first(torch.zeros(1, *shape)).shape
            stacks.append(_build_convolution_stack(channel_count, height, width))
        self.add_module(_STACKS_KEY, stacks)
        self.output_size = self(torch.zeros(1, n_inputs)).shape[1]

    def forward(self, rows: Any) -> Any:
        """Return the features, shape (n_rows, output_size), of the tensor `rows` (n_rows, n_inputs)."""
        image_features = []
        for stack, (columns, shape) in zip(self.get_submodule(_STACKS_KEY), self.image_regions, strict=True):
            images = _move_channels_first(rows[:, columns].reshape(-1, *shape))
            image_features.append(stack(images.contiguous()))
        return torch.cat([*image_features, rows[:, self.non_image_mask]], dim=1)


def _move_channels_first(images: Any) -> Any:
    """Return the batch `images` with shape (n_images, n_channels, height, width)."""
    return images if images.shape[1] < images.shape[3] else images.permute(0, 3, 1, 2)


def _build_convolution_stack(channel_count: int, height: int, width: int) -> Any:
    """Return the layers that map images of shape (`channel_count`, `height`, `width`) to flat features.

    Each convolution has stride 2, except the first on a grid of symbols, which has stride 1.
    """
    # Normalizing each image compensates for bounds that are far wider than its values.
    layers = [torch.nn.GroupNorm(1, channel_count, affine=False)]
    side = max(height, width)
    stride = 2 if side > MAX_SYMBOLIC_SIDE else 1
    while True:
        layers.append(torch.nn.Conv2d(channel_count, FILTER_COUNT, kernel_size=3, stride=stride, padding=1))
        layers.append(torch.nn.ReLU())
        side = math.ceil(side / stride)
        if side <= MAX_OUTPUT_SIDE:
            return torch.nn.Sequential(*layers, torch.nn.Flatten())
        channel_count = FILTER_COUNT
        stride = 2
