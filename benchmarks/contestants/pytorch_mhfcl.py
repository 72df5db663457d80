"""MHFCL's Retinex stream, fusion and losses in PyTorch, under jaxpose's names."""

import torch
from torch import nn
from torch.nn import functional

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _resized(x: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor:
    return functional.interpolate(x, size, mode="bilinear")


def pictures_of(images: torch.Tensor) -> torch.Tensor:
    return images * images.new_tensor(STD)[:, None, None] + images.new_tensor(MEAN)[:, None, None]


class Retinex(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.c1 = nn.Conv2d(4, width, 9, 1, 4)
        self.c2, self.c4 = (nn.Conv2d(width, width, 3, 2, 1) for _ in range(2))
        self.c3, self.c6, self.c7 = (nn.Conv2d(width, width, 3, 1, 1) for _ in range(3))
        self.skip, self.signal, self.gate = (nn.Conv2d(width, n, 1) for n in (width, width, 1))
        self.c5, self.c8 = nn.Conv2d(2 * width + 1, width, 3, 1, 1), nn.Conv2d(width, 4, 3, 1, 1)

    def forward(self, pictures: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        brightest, size = pictures.amax(1, keepdim=True), pictures.shape[2:]
        c1 = self.c1(torch.cat([brightest, pictures], 1)).relu()
        c3 = self.c3(self.c2(c1).relu()).relu()
        summed = self.skip(c1) + _resized(self.signal(self.c4(c3).relu()), size)
        parts = [summed * self.gate(summed).relu(), _resized(c3, size), brightest]
        feature = self.c7(self.c6(self.c5(torch.cat(parts, 1)).relu()).relu() + c1).relu()
        return feature, self.c8(feature).float().sigmoid()


class Fusion(nn.Module):
    def __init__(self, narrow: int, width: int, heads: int, residual: bool = True) -> None:
        super().__init__()
        self.heads, self.residual = heads, residual
        self.down_0 = nn.Conv2d(narrow, narrow, 3, 2, 1)
        self.down_1 = nn.Conv2d(narrow, 2 * narrow, 3, 2, 1)
        self.down_2 = nn.Conv2d(2 * narrow, width, 3, 2, 1)
        self.join, self.output = (nn.Conv2d(2, 1, 1) for _ in range(2))
        self.norm = nn.LayerNorm(width, 1e-6)
        self.query, self.key, self.value, self.attention_output = (
            nn.Linear(width, width) for _ in range(4)
        )

    def forward(self, feature: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        """`tokens` is [N, rows, columns, C]."""

        def blend(conv: nn.Conv2d, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
            a, b = conv.weight.flatten()  # quicker than a convolution of two channels
            return a * first + b * second + conv.bias

        x = self.down_2(self.down_1(self.down_0(feature).relu()).relu())
        x = _resized(x, tokens.shape[1:3]).permute(0, 2, 3, 1)
        x = self.norm(blend(self.join, tokens, x)).flatten(1, 2)
        by_head = (
            layer(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)
        x = (x + self.attention_output(attended)).reshape(tokens.shape)
        mixed = blend(self.output, tokens.relu(), x.relu())
        return tokens + mixed if self.residual else mixed


def retinex_losses(pictures: torch.Tensor, layers: torch.Tensor) -> dict[str, torch.Tensor]:
    reflectance, illumination = layers[:, :3], layers[:, 3:]
    red, green, blue = reflectance.mean((2, 3)).unbind(1)
    grey = 0.299 * reflectance[:, :1] + 0.587 * reflectance[:, 1:2] + 0.114 * reflectance[:, 2:]
    smooth = sum(
        (
            illumination.diff(dim=axis).abs()
            * torch.exp(-10 * functional.avg_pool2d(grey.diff(dim=axis).abs(), 3, 1, 1))
        ).mean()
        for axis in (2, 3)
    )
    return {
        "recon": functional.l1_loss(reflectance * illumination, pictures),
        "smooth": smooth,
        "const": ((red - green) ** 2 + (red - blue) ** 2 + (green - blue) ** 2).mean(),
    }
