"""The `mil` command, with InceptionTime's normalisation and pooling done by `fused.c`.

For float32 series of equal length at width 128, on a CPU; needs gcc. The arithmetic is that of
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
from torch import Tensor

from mil.bags.segments import Segments
from mil.nn import layers
from mil.nn.encoders import series

WIDTH = 128

with tempfile.TemporaryDirectory() as folder:
    flags = ["-O3", "-march=native", "-mprefer-vector-width=512", "-fno-trapping-math", "-fopenmp"]
    source, built = Path(__file__).with_suffix(".c"), f"{folder}/fused.so"
    subprocess.run(["gcc", *flags, "-shared", "-fPIC", "-o", built, source], check=True)
    _library = ctypes.CDLL(built)


def _call(name: str, *arguments: int | Tensor) -> None:
    words = (a.data_ptr() if isinstance(a, Tensor) else a for a in arguments)
    getattr(_library, name)(*map(ctypes.c_long, words))


def _addresses(parts: Any) -> Tensor:
    return torch.tensor([part.data_ptr() for part in parts])


def _table(parts: Any) -> tuple[int, int, Tensor, Tensor]:
    widths = torch.tensor([part.shape[1] for part in parts])
    return len(parts[0]), len(parts), widths, _addresses(parts)


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, norm: Any, relu: int, weight: Tensor, bias: Tensor, *parts: Any) -> Any:
        rows = len(parts[0])
        mean, variance = norm.running_mean, norm.running_var
        if norm.training:
            sums = torch.zeros(2, WIDTH, dtype=torch.float64)
            _call("moments", *_table(parts), sums)
            first, second = sums / rows
            mean, variance = first.float(), (second - first**2).float()
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * rows / (rows - 1), norm.momentum)
            norm.num_batches_tracked += 1
        precision = (variance + norm.eps).rsqrt()
        scale, output = weight * precision, torch.empty(rows, WIDTH)
        _call("normalise", *_table(parts), relu, mean, scale, bias, output)
        ctx.relu = relu
        ctx.save_for_backward(mean, precision, scale, bias, *parts)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        mean, precision, scale, bias, *parts = ctx.saved_tensors
        given = (*_table(parts), ctx.relu, mean, scale, bias, gradient.contiguous())
        sums, rows = torch.zeros(2, WIDTH, dtype=torch.float64), len(gradient)
        _call("gradient_moments", *given, sums)
        total, product = sums.float()
        by_parts = [torch.empty_like(part) for part in parts]
        slope = product * precision**2 / rows
        _call("input_gradients", *given, total / rows, slope, _addresses(by_parts))
        return None, None, product * precision, total, *by_parts


class _Peaks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, steps: int) -> Tensor:
        ctx.steps, output = steps, torch.empty_like(values)
        ctx.save_for_backward(values)
        _call("peaks", len(values), steps, values, output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (values,) = ctx.saved_tensors
        output = torch.empty_like(values)
        _call("peak_gradients", len(values), ctx.steps, values, gradient.contiguous(), output)
        return output, None


def _normalise(norm: Any, relu: int, parts: list[Tensor]) -> Any:
    parts = [part.contiguous() for part in parts]
    return _Normalise.apply(norm, relu, norm.weight, norm.bias, *parts)  # type: ignore[no-untyped-call]


_plain = series._Block.forward


def _fused(block: Any, values: Tensor, segments: Segments) -> Tensor:
    is_even = len(values) == len(segments) * segments.max_size
    has_gradient_in_evaluation = not block.training and torch.is_grad_enabled()
    is_covered = is_even and block.shortcut[1].num_features == WIDTH
    if has_gradient_in_evaluation or not (is_covered and layers.is_cpu_float32(values)):
        return _plain(block, values, segments)
    shortcut = _normalise(block.shortcut[1], 0, [block.shortcut[0](values)])
    for layer in block.inceptions:
        narrow = layer.bottleneck(values)
        if values.shape[1] == WIDTH:
            branches = [series._through_spectra(narrow, segments, layer.convolutions)]
            peaks = _Peaks.apply(values.contiguous(), segments.max_size)  # type: ignore[no-untyped-call]
        else:
            branches = [convolution(narrow, segments) for convolution in layer.convolutions]
            peaks = series._peaks(values, segments)
        values = _normalise(layer.norm, 1, [*branches, layer.after_max(peaks)])
    return torch.relu_(values + shortcut)


def install() -> None:
    """Replace the layers, and compare outputs, gradients and running statistics with float64's."""
    series._Block.forward = _fused  # type: ignore[method-assign, assignment]
    layers.prefers_onednn = lambda: False  # type: ignore[assignment]
    results = []
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model, segments = series.InceptionTime(), Segments(torch.full((2,), 50))
        for name, parameter in model.named_parameters():
            if "norm" in name or "shortcut.1" in name:
                parameter.data += torch.randn(WIDTH) / 4
        steps, direction = torch.randn(100, 1), torch.randn(100, WIDTH)
    for dtype in (torch.float32, torch.float64):
        twin = copy.deepcopy(model).to(dtype)
        output = twin(steps.to(dtype), segments)
        gradients = torch.autograd.grad((output * direction).sum(), list(twin.parameters()))
        with torch.no_grad():
            evaluated = twin.eval()(steps.to(dtype), segments)
        results.append([output, evaluated, *gradients, *twin.buffers()])
    for ours, exact in zip(*results, strict=True):
        allowed = 1e-4 * max(1.0, float(exact.detach().abs().max()))
        torch.testing.assert_close(ours.double(), exact.double(), rtol=0, atol=allowed)


if __name__ == "__main__":
    install()
    raise SystemExit(entry_points(group="console_scripts")["mil"].load()())
