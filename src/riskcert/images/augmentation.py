"""Training of the default network, on distorted copies of the prior's images."""

import math

import torch
from torch import nn

from riskcert.arguments import whole
from riskcert.images.distortions import suitable_distortions
from riskcert.images.muon import FilterMuon
from riskcert.neural.rows import PLAIN, Rows
from riskcert.neural.training.minibatches import Descent, criterion_for, shuffled_batches, training
from riskcert.progress import progress

EPOCHS = 30
MOST_VISITS = 1_500_000
FILTER_TRAVEL = 1.3
"""The filters' rate times the root of the number of steps: longer runs want smaller steps."""
LARGEST_FILTER_RATE = 0.1
OTHER_RATE = 0.01
DISTORTED_SHARE = 0.92
"""The last steps see the images as they are, which also settles BatchNorm's statistics on them."""
PROBED_VALUES = 2**24
PROBED_ROWS = 3000


def train_image_prior(
    model: nn.Module, rows: Rows, *, seed: int, device: torch.device | str, epochs: int | None = None
) -> None:
    """Train a `conv_network` in place, and leave it in float32 and in evaluation mode."""
    count = len(rows)
    epochs = (
        min(EPOCHS, math.ceil(MOST_VISITS / max(count, 1))) if epochs is None else whole("epochs", epochs)
    )
    if count < 2 or epochs == 0:
        model.eval()
        return
    device = torch.device(device)
    size = min(128, max(16, math.isqrt(count)))
    criterion = criterion_for(rows)
    with training(model, seed, device) as generator, progress("Training the prior") as report:
        probed = min(PROBED_ROWS, PROBED_VALUES // rows.batch(slice(1))[PLAIN].numel())
        probe = torch.randperm(count, generator=generator)[: max(probed, 2)].numpy()
        labels = torch.tensor(rows.targets[probe])
        distortions = suitable_distortions(rows.batch(probe)[PLAIN], labels, generator)
        model.to(memory_format=torch.channels_last).train()
        descent = Descent(_optimisers(model, epochs * max(1, count // size)))
        for epoch in range(epochs):
            batches = shuffled_batches(count, size, generator)
            for step, index in enumerate(batches):
                done = (epoch + (step + 0.5) / len(batches)) / epochs
                images = rows.batch(index)[PLAIN]
                for distort in distortions if done < DISTORTED_SHARE else []:
                    images = distort(images, generator)
                with torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device)):
                    scores = model(images.to(device, memory_format=torch.channels_last))
                descent.step(criterion(scores.float(), rows.targets[index]), done)
                report(done)
        # safetensors stores only contiguous tensors.
        model.to(memory_format=torch.contiguous_format)


def _optimisers(model: nn.Module, steps: int) -> list[torch.optim.Optimizer]:
    filters = [parameter for parameter in model.parameters() if parameter.ndim == 4]
    others = [parameter for parameter in model.parameters() if parameter.ndim != 4]
    rate = min(LARGEST_FILTER_RATE, FILTER_TRAVEL / math.sqrt(steps))
    return [FilterMuon(filters, rate), torch.optim.AdamW(others, OTHER_RATE, betas=(0.9, 0.99))]


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
