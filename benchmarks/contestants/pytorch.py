"""PyTorch at its best: fused attention and AdamW, channels last, and `torch.compile` as a variant.

Its heatmap targets are ready-made, where jaxpose draws them within the timed step.
"""

import json
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch._inductor.config
from torch import nn
from torch.nn import functional

from contestants import JOINTS, LEARNING_RATE, Job, Run


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.qkv, self.attention_output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp_hidden, self.mlp_output = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        qkv = (
            self.qkv(self.attention_norm(x))
            .unflatten(-1, (3, self.heads, -1))
            .permute(2, 0, 3, 1, 4)
        )
        x = x + self.attention_output(
            functional.scaled_dot_product_attention(*qkv).transpose(1, 2).flatten(2)
        )
        return x + self.mlp_output(functional.gelu(self.mlp_hidden(self.mlp_norm(x))))


class ViTPose(nn.Module):
    def __init__(self, width: int, depth: int, heads: int, tokens: int) -> None:
        super().__init__()
        self.patch_embedding = nn.Conv2d(3, width, 16, 16, 2)
        self.positions = nn.Parameter(torch.empty(1 + tokens, width))
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))
        self.norm = nn.LayerNorm(width, 1e-6)
        self.up_0, self.norm_0 = (
            nn.ConvTranspose2d(width, 256, 4, 2, 1, bias=False),
            nn.BatchNorm2d(256),
        )
        self.up_1, self.norm_1 = (
            nn.ConvTranspose2d(256, 256, 4, 2, 1, bias=False),
            nn.BatchNorm2d(256),
        )
        self.output = nn.Conv2d(256, JOINTS, 1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        patches = self.patch_embedding(images).permute(0, 2, 3, 1)
        x = self.blocks(patches.flatten(1, 2) + self.positions[1:] + self.positions[0])
        x = self.norm(x).reshape(patches.shape).permute(0, 3, 1, 2)
        x = self.norm_0(self.up_0(x)).relu()
        return self.output(self.norm_1(self.up_1(x)).relu()).permute(0, 2, 3, 1)


def load(folder: Path) -> tuple[ViTPose, torch.Tensor, torch.Tensor]:
    """The model, the images and the targets."""
    renames = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
    state = {}
    for name, x in safetensors.torch.load_file(folder / "weights.safetensors").items():
        *path, leaf = name.replace("decoder/", "").replace("block_", "blocks.").split("/")[1:]
        if x.ndim == 4:
            x = x.permute(3, 2, 0, 1)
        elif leaf != "positions":
            x = x.t().squeeze()
        path += [leaf, "weight"] if leaf.startswith("up_") else [renames.get(leaf, leaf)]
        state[".".join(path)] = x
    for name in [name for name in state if "query" in name]:
        parts = [state.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        state[name.replace("query", "qkv")] = torch.cat(parts)
    sizes = json.loads((folder / "model.json").read_text())
    device = "cuda" if sizes.pop("gpu") else "cpu"
    model = ViTPose(**sizes, tokens=len(state["positions"]) - 1)
    model.load_state_dict(state)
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
    model, images, targets = load(folder)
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

    decayed = {x for name, x in model.named_parameters() if x.ndim > 1 and name != "positions"}
    groups = [
        {"params": list(decayed)},
        {"params": list(set(model.parameters()) - decayed), "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, LEARNING_RATE, weight_decay=0.1, fused=True)

    @compiled
    def loss_of(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            return functional.mse_loss(model(images).float(), targets)

    def train() -> torch.Tensor:
        loss = loss_of(images)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return _finished(torch.stack([loss.detach(), norm]))

    return train
