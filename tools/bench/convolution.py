"""2-D convolution against cuDNN, and FFT convolution against cuFFT."""

import torch
from contest import Task, normal, pytorch, run_tasks
from race import Peer
from settings import Settings
from timing import Operands
from torch import Tensor


def conv2d(order: str, batch: int, side: int, channels: int, filters: int, stride: int, **patch: int) -> Task:
    """With 3 x 3 filters and a padding of 1."""

    def function(x: Tensor, w: Tensor) -> Tensor:
        image = x.permute(0, 3, 1, 2) if order == "nhwc" else x
        y = torch.nn.functional.conv2d(image, w.permute(0, 3, 1, 2), stride=stride, padding=1)
        return y.permute(0, 2, 3, 1) if order == "nhwc" else y.contiguous()

    def cudnn(x: Tensor, w: Tensor) -> Tensor:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            return function(x, w)

    def draw() -> Operands:
        shape = (side, side, channels) if order == "nhwc" else (channels, side, side)
        return [normal(batch, *shape), normal(filters, 3, 3, channels)]

    return Task(
        f"conv2d {order} {batch}x{side}x{side}x{channels} to {filters}, stride {stride}",
        f"convolution/conv2d_{order}.tkw",
        draw,
        function,
        18e-12 * batch * ((side - 1) // stride + 1) ** 2 * channels * filters,
        "TFLOP/s",
        [Peer("cuDNN", cudnn)],
        keywords={"STRIDE": stride, "R": 3, "S": 3, **patch},
    )


def fft_conv(batch: int, channels: int, side: int) -> Task:
    length = side**2

    def function(x: Tensor, real: Tensor, imaginary: Tensor) -> Tensor:
        spectrum = torch.complex(real, imaginary).flatten(1)[:, : length // 2 + 1]
        y: Tensor = torch.fft.irfft(torch.fft.rfft(x.flatten(2).float()) * spectrum)
        return y.to(x.dtype).view_as(x)

    def draw() -> Operands:
        spectrum = torch.fft.fft(normal(channels, length).float()).view(channels, side, side)
        return [normal(batch, channels, side, side), spectrum.real.contiguous(), spectrum.imag.contiguous()]

    name, gigabytes = f"fft_conv {batch}x{channels}x{length}", 4e-9 * batch * channels * length
    peers = pytorch(function, "cuFFT")
    return Task(name, "convolution/fft_conv.tkw", draw, function, gigabytes, "GB/s", peers, keywords={"SIDE": side})


def run(settings: Settings) -> bool:
    tasks = [conv2d(order, 64, 32, 256, 256, 1) for order in ("nhwc", "nchw")]
    # The solver does not know that short rows of a channel-first image waste most of each sector.
    tasks += [conv2d("nhwc", 64, 56, 128, 256, 2), conv2d("nchw", 64, 56, 128, 256, 2, BP=4, BQ=32)]
    return run_tasks([*tasks, fft_conv(32, 1024, 32), fft_conv(16, 1024, 64)], settings)
