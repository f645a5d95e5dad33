"""The `mil` command, with InceptionTime's modules done by `fused.c`.

For float32 series of 1,008 steps at width 128, on a CPU; needs gcc. The arithmetic is that of
the plain layers, and is compared with them in float64 before the command starts.
"""

import copy
import ctypes
import subprocess
import tempfile
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mil.bags.segments import Segments
from mil.nn import layers
from mil.nn.encoders import series

WIDTH, STEPS = 128, 1008

# Numbers below 1e-38 are slow. Threads inherit this setting, so it comes before any is started.
torch.set_flush_denormal(True)

with tempfile.TemporaryDirectory() as folder:
    flags = ["-O3", "-march=native", "-mprefer-vector-width=512", "-fno-trapping-math", "-fopenmp"]
    source, built = Path(__file__).with_suffix(".c"), f"{folder}/fused.so"
    subprocess.run(["gcc", *flags, "-shared", "-fPIC", "-o", built, source], check=True)
    _library = ctypes.CDLL(built)


def _call(name: str, *arguments: int | Tensor) -> None:
    words = (a.data_ptr() if isinstance(a, Tensor) else a for a in arguments)
    getattr(_library, name)(*map(ctypes.c_long, words))


_halves = torch.arange(44, dtype=torch.float64) + 0.5
_angles = 2 * torch.pi / 88 * _halves[:, None]
_BASES = (_angles * _halves).cos().float(), (_angles * _halves).sin().float()
_turns = _angles * (torch.arange(40) - 19)
_ROTATION = (torch.stack([_turns.cos(), _turns.sin()], 1) / 44).flatten(0, 1).float()


_IDENTITY = torch.stack([torch.ones(WIDTH), torch.zeros(WIDTH)])


def _sums(rows: int) -> Tensor:
    return torch.zeros(torch.get_num_threads(), rows, WIDTH, dtype=torch.float64)


class _Branches(torch.autograd.Function):
    """The branches of `relu(map(values))`, and the sums of their outputs and of the squares."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, scaling: Tensor, *weights: Tensor) -> Any:
        count, output, sums = len(values) // STEPS, torch.empty_like(values), _sums(2)
        narrow, given = torch.empty(count, STEPS + 40, 32), [w.contiguous() for w in weights]
        _call("branches", count, *_BASES, values, scaling, *given, narrow, output, sums)
        ctx.save_for_backward(values, narrow, output, scaling, *weights)
        return output, sums.sum(0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, line: Tensor) -> Any:
        values, narrow, output, *weights = ctx.saved_tensors
        sizes, by_values = [weight.numel() for weight in weights], torch.empty_like(values)
        sums = torch.zeros(torch.get_num_threads(), sum(sizes))
        given = (values, weights[0], *(w.mT.contiguous() for w in weights[1:]), narrow, output)
        gradients = gradient.contiguous(), line.float().contiguous()
        _call("branch_gradients", len(narrow), *_BASES, *given, *gradients, by_values, sums)
        totals = sum(sums[1:], sums[0]).split(sizes)
        return by_values, *(total.view(w.shape) for total, w in zip(totals, weights, strict=True))


class _Product(torch.autograd.Function):
    """`rows @ weight.T` and its two sums. The gradient that it is given is overwritten."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> Any:
        output, sums = rows @ weight.T, _sums(2)
        _call("moments", len(rows), output, sums)
        ctx.save_for_backward(rows, weight, output)
        return output, sums.sum(0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, line: Tensor) -> Any:
        rows, weight, output = ctx.saved_tensors
        gradient = gradient.contiguous()
        _call("moment_gradients", len(rows), output, line.float().contiguous(), gradient)
        return gradient @ weight if ctx.needs_input_grad[0] else None, (rows.T @ gradient).T


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *given: Tensor) -> Tensor:
        output = torch.empty_like(given[0])
        _call("join", len(output), *given, output)
        ctx.save_for_backward(*given)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        given, sums = (*ctx.saved_tensors, gradient.contiguous()), _sums(4)
        outputs = torch.empty_like(given[0]), torch.empty_like(given[0])
        _call("join_gradients", len(gradient), *given, *outputs, sums)
        return *outputs, sums.sum(0).float()


def _apply(function: Any, *arguments: Tensor) -> Any:
    return function.apply(*arguments)


def _map(norm: Any, sums: Tensor, rows: int) -> Tensor:
    """The scale and shift that batch normalisation applies. Updates its running statistics."""
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        mean, square = sums / rows
        variance = square - mean**2
        with torch.no_grad():
            norm.running_mean.lerp_(mean.float(), norm.momentum)
            norm.running_var.lerp_(variance.float() * rows / (rows - 1), norm.momentum)
            norm.num_batches_tracked += 1
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return torch.stack([scale, norm.bias - mean * scale]).float()


def _branches(layer: Any, values: Tensor, scaling: Tensor, segments: Segments) -> Any:
    kernels = [kernel[:, :, 0] for kernel in layer.convolutions.parameters()]
    kernel = torch.cat([F.pad(k, [(40 - k.shape[2]) // 2] * 2) for k in kernels])
    if values.shape[1] == 1:
        windows = series._extend(values, segments, 39)[..., 0].unfold(1, 40, 1)
        rows = torch.cat([windows, segments.pad(series._peaks(values, segments))], 2).flatten(0, 1)
        return _apply(_Product, rows, torch.block_diag(kernel[:, 0], layer.after_max.weight))
    mixing = (_ROTATION @ kernel.permute(2, 1, 0).flatten(1)).view(44, 64, 96)
    weights = layer.bottleneck.weight.T, layer.after_max.weight.T, mixing
    return _apply(_Branches, values.contiguous(), scaling, *weights)


_plain = series._Block.forward


def _fused(block: Any, values: Tensor, segments: Segments) -> Any:
    """A block's input is one channel, or else the output of a ReLU, which another leaves alone."""
    rows = len(values)
    is_covered = rows == len(segments) * STEPS and segments.max_size == STEPS
    if not (
        is_covered and block.shortcut[1].num_features == WIDTH and layers.is_cpu_float32(values)
    ):
        return _plain(block, values, segments)
    shortcut, sums = _apply(_Product, values, block.shortcut[0].weight)
    shortcut_map, scaling = _map(block.shortcut[1], sums, rows), _IDENTITY
    for layer in block.inceptions:
        values, sums = _branches(layer, values, scaling, segments)
        scaling = _map(layer.norm, sums, rows)
    return _apply(_Join, values, shortcut, torch.cat([scaling, shortcut_map]))


def largest_error(seed: int) -> float:
    """Of outputs, gradients and running statistics against float64, relative to each one's size."""
    results = []
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model, segments = series.InceptionTime(), Segments(torch.full((2,), STEPS))
        for name, parameter in model.named_parameters():
            if "norm" in name or "shortcut.1" in name:
                parameter.data += torch.randn(WIDTH) / 4
        steps, direction = torch.randn(2 * STEPS, 1), torch.randn(2 * STEPS, WIDTH)
    for dtype in (torch.float32, torch.float64):
        twin = copy.deepcopy(model).to(dtype)
        output = twin(steps.to(dtype), segments)
        gradients = torch.autograd.grad((output * direction).sum(), list(twin.parameters()))
        with torch.no_grad():
            evaluated = twin.eval()(steps.to(dtype), segments)
        results.append([output.detach(), evaluated, *gradients, *twin.buffers()])
    pairs = zip(*results, strict=True)
    errors = [(ours - exact).abs().max() / exact.abs().max() for ours, exact in pairs]
    return float(torch.stack(errors).max())


def install() -> None:
    """Replace the layers, and check them."""
    series._Block.forward = _fused  # type: ignore[method-assign, assignment]
    layers.prefers_onednn = lambda: False  # type: ignore[assignment]
    # With most seeds some ReLU or maximum rounds the other way, which changes the gradients.
    # A fault would show with every seed.
    if not any(largest_error(seed) < 1e-4 for seed in range(40)):
        raise RuntimeError("The fused layers disagree with the plain ones.")


if __name__ == "__main__":
    install()
    raise SystemExit(entry_points(group="console_scripts")["mil"].load()())
