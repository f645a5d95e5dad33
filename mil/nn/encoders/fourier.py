"""Long convolutions as products of spectra, which need a third of the multiplications."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor

#: The outputs that one window gives. For 40 taps, any number from 36 to 56 costs about the same.
HOP = 48


def convolve_windows(windows: Tensor, kernel: Tensor) -> Tensor:
    """`y_t = Σ_k w_k·x_{t+k}`, from `(W, HOP + K − 1, C)` and `(K, C, D)` to `(W, HOP, D)`.

    At a frequency `ω`, let `(c, s) = Σ_t x_t·(cos ωt, sin ωt)`, and let `(a, b)` be the same sums
    for the kernel. Those of `y` are then `(c·a + s·b, s·a − c·b)`: one small product for each
    frequency, in place of one for each tap at each step. The sums are matrix products too. At this
    length they beat an FFT, which would have to transpose the channels away and back.
    """
    taps, n_in, n_out = kernel.shape
    analysis, rotation, synthesis = _bases(taps, windows.dtype)
    count, frequencies = len(windows), len(rotation)
    mixing = (rotation @ kernel.flatten(1)).view(frequencies, 2, 2, n_in, n_out).transpose(2, 3)
    spectra = torch.bmm(analysis.expand(count, -1, -1), windows).view(count, frequencies, -1)
    mixed = _ByFrequency.apply(spectra, mixing.reshape(frequencies, 2 * n_in, 2 * n_out))  # type: ignore[no-untyped-call]
    return torch.bmm(synthesis.expand(count, -1, -1), mixed.view(count, -1, n_out))


@cache
@torch.inference_mode(False)  # the same tensors serve training later
def _bases(taps: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """For windows of `L` steps and their `F` frequencies: `(2F, L)`, `(F, 4, K)`, `(HOP, 2F)`."""
    length = HOP + taps - 1
    steps = torch.arange(length, dtype=torch.float64, device="cpu")
    cycles = steps[: length // 2 + 1, None]
    angles = 2 * math.pi / length * cycles * steps
    cos, sin = angles.cos(), angles.sin()
    # Every frequency but 0 and L/2 also stands for its mirror image.
    copies = 1 + (2 * cycles % length > 0)
    analysis = torch.stack([cos, sin], 1)
    rotation = torch.stack([cos, -sin, sin, cos], 1)[..., :taps]
    synthesis = (analysis * copies[..., None] / length).flatten(0, 1)[:, :HOP].T
    first, second, third = (
        basis.to(dtype).contiguous() for basis in (analysis.flatten(0, 1), rotation, synthesis)
    )
    return first, second, third


def _by_frequency(spectra: Tensor, matrices: Tensor) -> Tensor:
    product = spectra.new_empty(*spectra.shape[:2], matrices.shape[2])
    torch.bmm(spectra.transpose(0, 1), matrices, out=product.transpose(0, 1))
    return product


class _ByFrequency(torch.autograd.Function):
    """`einsum("wfc,fcd->wfd")`, written straight into the layout that the next product reads."""

    @staticmethod
    def forward(ctx: Any, spectra: Tensor, matrices: Tensor) -> Tensor:
        ctx.save_for_backward(spectra, matrices)
        return _by_frequency(spectra, matrices)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        spectra, matrices = ctx.saved_tensors
        by_spectra = _ByFrequency.apply(gradient, matrices.mT)  # type: ignore[no-untyped-call]
        return by_spectra, spectra.permute(1, 2, 0) @ gradient.transpose(0, 1)
