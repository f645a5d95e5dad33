"""PyTorch's layers, with faster routes for float32 on a CPU. Float64 and GPUs go the plain way."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

# oneDNN compiles a kernel for each new shape. In multiplications: below the first, even a known
# kernel gains nothing; below the second, rows are padded so that shapes recur.
_SMALLEST_ONEDNN_PRODUCT, _WORTH_A_KERNEL = 2**24, 2**28
# Past about this many taps, oneDNN finds a kernel's gradient at a third of its usual rate.
_LONGEST_FAST_KERNEL = 10


def _processor() -> Any:
    """The CPU's name and features. An older PyTorch does not say, so takes the plain routes."""
    return torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}


@cache
def prefers_onednn() -> bool:
    """Whether oneDNN multiplies faster here than MKL, which uses AVX-512 on Intel's chips only."""
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    has_onednn = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return is_wide and has_onednn and "AMD" in _processor().get("cpu_name", "")


@cache
def multiplies_bfloat16(device: torch.device) -> bool:
    """Whether the device has bfloat16 instructions. Imitating them is ten times slower."""
    if device.type == "cuda":
        return bool(torch.cuda.get_device_capability(device) >= (8, 0))
    features = _processor() if device.type == "cpu" else {}
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def is_cpu_float32(values: Tensor) -> bool:
    return values.is_cpu and values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


class Linear(nn.Linear):
    """`nn.Linear`, through oneDNN where that is faster."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`, through oneDNN where that is faster."""
    is_large = rows.ndim == 2 and rows.numel() * len(weight) >= _SMALLEST_ONEDNN_PRODUCT
    if not (is_large and prefers_onednn() and is_cpu_float32(rows)):
        return F.linear(rows, weight, bias)
    return onednn_linear(rows, weight, bias)


def onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear` as a 1×1 convolution of a channels-last image, forward and backward.

    That needs no private operator. The dilation changes nothing in so small a kernel, but without
    it PyTorch would hand a single thread's work back to MKL.
    """
    count = len(rows)
    if count % 64 and count * weight.numel() < _WORTH_A_KERNEL:
        return onednn_linear(F.pad(rows, (0, 0, 0, -count % 64)), weight, bias)[:count]
    image = rows.contiguous().view(1, 1, *rows.shape).permute(0, 3, 1, 2)
    product = F.conv2d(image, weight[..., None, None], bias, dilation=2)
    return product.permute(0, 2, 3, 1).reshape(count, -1)


class RowConvolution(nn.Conv2d):
    """A convolution along the last axis of `(B, C, 1, T)`, with no padding and no bias."""

    def __init__(self, n_in: int, n_out: int, kernel: int, dilation: int = 1) -> None:
        super().__init__(n_in, n_out, (1, kernel), dilation=(1, dilation), bias=False)

    def forward(self, input: Tensor) -> Tensor:
        is_long = self.kernel_size[1] > _LONGEST_FAST_KERNEL and self.dilation[1] == 1
        if not (is_long and self.in_channels > 1 and prefers_onednn() and is_cpu_float32(input)):
            return super().forward(input)
        output: Tensor = _LongConvolution.apply(input, self.weight)  # type: ignore[no-untyped-call]
        return output


class _LongConvolution(torch.autograd.Function):
    """`F.conv2d`, with the kernel's gradient found a few taps at a time.

    Tap `k` has the gradient `Σ_t g_t·x_{t+k}`, so a run of taps needs only a shifted input.
    """

    @staticmethod
    def forward(ctx: Any, image: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(image, weight)
        return F.conv2d(image, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        image, weight = ctx.saved_tensors
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        by_taps = []
        for start in range(0, weight.shape[-1], _LONGEST_FAST_KERNEL):
            taps = weight[..., start : start + _LONGEST_FAST_KERNEL]
            seen = image.narrow(-1, start, gradient.shape[-1] + taps.shape[-1] - 1)
            by_taps.append(conv2d_weight(seen, taps.shape, gradient))  # type: ignore[no-untyped-call]
        return F.conv_transpose2d(gradient, weight), torch.cat(by_taps, -1)


class Dropout(nn.Dropout):
    """`nn.Dropout`, with four or eight values decided by each random number, not one.

    The rate is rounded to a multiple of 2⁻¹⁶.
    """

    def forward(self, input: Tensor) -> Tensor:
        if (
            not (self.training and 0 < self.p < 0.99 and input.is_cpu)
            or input.dtype == torch.float64
        ):
            return super().forward(input)
        kind, levels = (torch.int8, 2**8) if (self.p * 2**8) % 1 == 0 else (torch.int16, 2**16)
        words = torch.empty(input.numel() * kind.itemsize // 8 + 1, dtype=torch.int64)
        draws = words.random_(-(2**63), None).view(kind)[: input.numel()].view(input.shape)
        dropped = round(self.p * levels)
        keep = draws.ge_(dropped - levels // 2).to(input.dtype)
        return input * keep.mul_(levels / (levels - dropped))


def gated_tanh(values: Tensor) -> Tensor:
    """`tanh(a)·σ(b)`, where `a` and `b` are the two halves of the last axis."""
    if not is_cpu_float32(values):
        content, gate = values.chunk(2, -1)
        return content.tanh() * gate.sigmoid()
    # tanh a = 2σ(2a) − 1, and one sigmoid of the whole is cheaper than a tanh of half.
    doubling = values.new_ones(values.shape[-1])
    doubling[: len(doubling) // 2] = 2
    content, gate = (values * doubling).sigmoid_().chunk(2, -1)
    return torch.addcmul(-gate, content, gate, value=2)
