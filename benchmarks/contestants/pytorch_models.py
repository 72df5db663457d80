"""The peers' models, under MMPose's names. The convolutional backbones are timm's."""

import itertools
from collections.abc import Callable
from functools import partial

import torch
from torch import nn
from torch.nn import functional

from contestants import GENERATOR, JOINTS, MHFCL, Job
from contestants.pytorch_mhfcl import Fusion, Retinex, pictures_of

HEADS = 12


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.attn = nn.ModuleDict(
            {"qkv": nn.Linear(width, 3 * width), "proj": nn.Linear(width, width)}
        )
        self.mlp = nn.ModuleDict(
            {"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)}
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        qkv = self.attn.qkv(self.norm1(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*qkv)
        x = x + self.attn.proj(attended.transpose(1, 2).flatten(2))
        return x + self.mlp.fc2(functional.gelu(self.mlp.fc1(self.norm2(x))))


class ViT(nn.Module):
    def __init__(self, width: int, tokens: int, depth: int = 12) -> None:
        super().__init__()
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, 16, 16, 2)})
        self.pos_embed = nn.Parameter(0.02 * torch.randn(1, 1 + tokens, width))
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.last_norm = nn.LayerNorm(width, 1e-6)

    def forward(
        self, images: torch.Tensor, fuse: Callable[..., torch.Tensor] = lambda tokens: tokens
    ) -> torch.Tensor:
        patches = self.patch_embed.proj(images).permute(0, 2, 3, 1)
        x = self.blocks(patches.flatten(1, 2) + self.pos_embed[:, 1:] + self.pos_embed[:, :1])
        return self.last_norm(fuse(x.reshape(patches.shape))).permute(0, 3, 1, 2)


class Pose(nn.Module):
    def __init__(self, backbone: nn.Module, width: int, doublings: int) -> None:
        super().__init__()
        self.backbone, self.deconv_layers = backbone, nn.Sequential()
        for _ in range(doublings):
            up, width = nn.ConvTranspose2d(width, 256, 4, 2, 1, bias=False), 256
            self.deconv_layers.extend([up, nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
        self.final_layer = nn.Conv2d(width, JOINTS, 1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.decode(self.backbone(images))

    def decode(self, features: torch.Tensor | list[torch.Tensor]) -> torch.Tensor:
        finest = features[0] if isinstance(features, list) else features
        return self.final_layer(self.deconv_layers(finest)).permute(0, 2, 3, 1)


class Mhfcl(Pose):
    def __init__(self, tokens: int, width: int = 768, depth: int = 11, narrow: int = 64) -> None:
        super().__init__(ViT(width, tokens, depth), width, 2)
        self.retinex, self.fusion = Retinex(narrow), Fusion(narrow, width, HEADS)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.with_layers(images)[0]

    def with_layers(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        feature, layers = self.retinex(pictures_of(images))
        return self.decode(self.backbone(images, partial(self.fusion, feature))), layers


class Generator(nn.Module):
    """CycleGAN's, without its closing tanh, under jaxpose's names."""

    def __init__(self, width: int = 64, depth: int = 9) -> None:
        super().__init__()
        self.depth, reflected = depth, partial(nn.Conv2d, padding="same", padding_mode="reflect")
        self.stem, self.output = reflected(3, width, 7), reflected(width, 1, 7)
        for level in range(2):
            wide = 4 * width >> level
            self.add_module(f"down_{1 - level}", nn.Conv2d(wide // 2, wide, 3, 2, 1))
            self.add_module(f"up_{level}", nn.ConvTranspose2d(wide, wide // 2, 3, 2, 1, 1))
        for index, part in itertools.product(range(depth), ("first", "second")):
            self.add_module(f"block_{index}_{part}", reflected(4 * width, 4 * width, 3))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        def normed(name: str, x: torch.Tensor) -> torch.Tensor:
            return functional.instance_norm(getattr(self, name)(x))

        x = images
        for name in ("stem", "down_0", "down_1"):
            x = normed(name, x).relu()
        for index in range(self.depth):
            x = x + normed(f"block_{index}_second", normed(f"block_{index}_first", x).relu())
        for name in ("up_0", "up_1"):
            x = normed(name, x).relu()
        return self.output(x).permute(0, 2, 3, 1)


def build(job: Job) -> nn.Module:
    if job.model == GENERATOR:
        return Generator()
    tokens = job.input_size[0] * job.input_size[1] // 16**2
    if job.model == MHFCL:
        return Mhfcl(tokens)
    if width := {"vitpose-s": 384, "vitpose-b": 768}.get(job.model):
        return Pose(ViT(width, tokens), width, 2)
    import timm  # which a machine that times only ViTPose may lack

    if job.model == "resnet-50":
        return Pose(timm.create_model("resnet50", num_classes=0, global_pool=""), 2048, 3)
    hrnet = timm.create_model(
        "hrnet_w32", features_only=True, feature_location="", out_indices=(1,)
    )
    # A pose model needs only the finest output, so the peers are spared the others too.
    del hrnet.stage4[-1].fuse_layers[1:]
    return Pose(hrnet, 32, 0)
