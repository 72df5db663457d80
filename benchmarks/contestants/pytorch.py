"""PyTorch at its best: fused attention and AdamW, channels last, and `torch.compile` as a variant.

Its heatmap targets are ready-made, where jaxpose draws them within the timed step.
"""

from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch._inductor.config
from torch import nn
from torch.nn import functional

from contestants import GENERATOR, LEARNING_RATE, MHFCL, RETINEX_WEIGHT, Job, Run
from contestants.pytorch_mhfcl import pictures_of, retinex_losses
from contestants.pytorch_models import build


@torch.no_grad()
def write_weights(job: Job, folder: Path) -> None:
    """Random ones, which jaxpose imports, scaled so that roundings do not grow with depth."""
    torch.manual_seed(0)
    model = build(job)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.constant_(layer.weight, 0.3 if job.train else 0.4)
            nn.init.constant_(layer.bias, 0.1 if job.train else 0)
        elif isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and not job.train:
            nn.init.kaiming_normal_(layer.weight)  # or the signal would fade
    if not job.train and job.model != GENERATOR:
        # Or some joint's map would cancel to nearly nothing but roundings.
        model.final_layer.weight.abs_()
        model.final_layer.bias.zero_()
    safetensors.torch.save_file(model.state_dict(), folder / "weights.safetensors")


def load(job: Job, folder: Path) -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    """The model, the images and the targets."""
    device = "cuda" if (folder / "platform").read_text() == "gpu" else "cpu"
    model = build(job)
    model.load_state_dict(safetensors.torch.load_file(folder / "weights.safetensors"))
    data = np.load(folder / "batch.npz")
    images, targets = (torch.from_numpy(data[name]).to(device) for name in ("images", "targets"))
    return model.to(device, memory_format=torch.channels_last), images.permute(0, 3, 1, 2), targets


def fetch(output: torch.Tensor) -> np.ndarray:
    return output.float().cpu().numpy()


def _finished(output: torch.Tensor) -> torch.Tensor:
    if output.is_cuda:
        torch.cuda.synchronize()
    return output


def peak_device_bytes() -> int | None:
    return torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else None


def prepare(job: Job, folder: Path, variant: str) -> Run:
    model, images, targets = load(job, folder)
    if job.model == GENERATOR and variant == "eager":
        # With channels last, eager instance norms are slower, and their gradients are wrong.
        model, images = model.to(memory_format=torch.contiguous_format), images.contiguous()
    dtype, device = getattr(torch, job.precision), images.device.type
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")
    compiled = torch.compile(
        mode=None if variant == "eager" else variant, disable=variant == "eager"
    )
    if not job.train:
        torch._inductor.config.freezing = True  # folds BatchNorm and packs the weights
        forward, images = compiled(model.eval().to(dtype)), images.to(dtype)

        @torch.no_grad()
        def infer() -> torch.Tensor:
            return _finished(forward(images))

        return infer

    decayed = {x for name, x in model.named_parameters() if x.ndim > 1 and "pos_embed" not in name}
    groups = [
        {"params": list(decayed)},
        {"params": list(set(model.parameters()) - decayed), "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, LEARNING_RATE, weight_decay=0.1, fused=True)

    @compiled
    def loss_of(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            if job.model != MHFCL:
                return functional.mse_loss(model(images).float(), targets)
            maps, layers = model.with_layers(images)
        others = sum(retinex_losses(pictures_of(images), layers).values())
        return ((maps.float() - targets) ** 2).sum((1, 2)).mean() + RETINEX_WEIGHT * others

    def train() -> torch.Tensor:
        loss = loss_of(images)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return _finished(torch.stack([loss.detach(), norm]))

    return train
