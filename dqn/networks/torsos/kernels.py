"""Other ways to compute convolutions, norms and large dense layers, where torch's are slow."""

import contextlib
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# With AVX2 alone, oneDNN's matrix products are no faster than MKL's.
_ONEDNN_IS_FASTER = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
# Of a dense layer. oneDNN takes longer to start than MKL.
_LEAST_WEIGHTS, _LEAST_PRODUCTS = 50_000, 2_000_000
_LEAST_WEIGHTS_TO_SWAP = 250_000
_LEAST_FILTERS_FOR_PATCHES = 32
_TENSOR_CORE_CHANNELS = 8  # cuDNN's fast convolutions take channels in multiples of this


def convolves(module: nn.Module) -> bool:
    return any(isinstance(layer, nn.Conv2d) for layer in module.modules())


def has_large_layers(module: nn.Module) -> bool:
    """Whether `fast_kernels` could save more than it costs."""
    dense = (layer for layer in module.modules() if isinstance(layer, nn.Linear))
    return convolves(module) or any(layer.weight.numel() >= _LEAST_WEIGHTS for layer in dense)


def fast_kernels(device: torch.device, bfloat16: bool = False) -> contextlib.ExitStack:
    """The context in which a torso or a head runs. It also serves the layers of a user's own."""
    contexts = contextlib.ExitStack()
    if bfloat16:
        # Autocast's cache of cast weights does not survive graph capture.
        contexts.enter_context(torch.autocast(device.type, torch.bfloat16, cache_enabled=False))
    traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    if device.type in ("cpu", "cuda") and not traced and not _may_be_transformed():
        contexts.enter_context(_CpuKernels() if device.type == "cpu" else _GpuKernels())
    return contexts


def _may_be_transformed() -> bool:
    """As by `vmap`. Only a private name tells, and without it torch's own kernels are used."""
    try:
        return torch._C._are_functorch_transforms_active()
    except AttributeError:
        return True


class _GpuKernels(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not _may_be_transformed():
            if func is functional.conv2d and len(args) == 7 and not kwargs:
                return _convolution_for_tensor_cores(*args)
            if func is functional.layer_norm and args[0].dtype == torch.bfloat16:
                return _norm_in_bfloat16(*args, **kwargs)
        return func(*args, **(kwargs or {}))


def _convolution_for_tensor_cores(
    images: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, *rest: Any
) -> Tensor:
    """The four frames of a stack are too few channels, so neighbouring columns join them."""
    if _is_plain(images, weight, stride, padding, *rest):
        channels = images.shape[1]
        columns = math.gcd(stride[1], padding[1], images.shape[3], weight.shape[3])
        helps = channels % _TENSOR_CORE_CHANNELS and not channels * columns % _TENSOR_CORE_CHANNELS
        if helps and images.is_contiguous(memory_format=torch.channels_last):
            images, weight, stride, padding = _folded(images, weight, stride, padding, columns)
    return functional.conv2d(images, weight, bias, stride, padding, *rest)


def _norm_in_bfloat16(
    input: Tensor, shape: Any, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """CUDA's autocast would copy the maps to float32. The kernel sums in float32 either way."""
    weight, bias = (None if x is None else x.bfloat16() for x in (weight, bias))
    with torch.autocast(input.device.type, enabled=False):
        return functional.layer_norm(input, shape, weight, bias, eps)


class _CpuKernels(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not kwargs and not _may_be_transformed():
            if func is functional.linear and len(args) == 3 and _suits_dense(*args):
                return _dense(*args)
            if func is functional.conv2d and len(args) == 7 and _suits_convolution(*args):
                return _convolution(*args[:5])
        return func(*args, **(kwargs or {}))


def _suits_dense(rows: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    return (
        _ONEDNN_IS_FASTER
        and bias is not None
        and rows.ndim == weight.ndim == 2
        and rows.shape[1] == weight.shape[1]
        and weight.numel() >= _LEAST_WEIGHTS
        and len(rows) * weight.numel() >= _LEAST_PRODUCTS
    )


def _dense(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if not torch.is_autocast_enabled("cpu") and rows.dtype == weight.dtype == torch.float32:
        return _Dense.apply(rows, weight, bias)
    if _swaps(rows, weight):
        return torch.addmm(bias.unsqueeze(1), weight, rows.T).T.contiguous()
    return functional.linear(rows, weight, bias)


def _swaps(rows: Tensor, weight: Tensor) -> bool:
    """oneDNN copies the right side of a product into blocks, so few rows are put there."""
    return len(rows) < len(weight) and weight.numel() >= _LEAST_WEIGHTS_TO_SWAP


def _product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, by oneDNN. On a Zen 5, torch's own MKL takes twice as long."""
    # oneDNN's product has no gradient of the gradient, and its name is private.
    if torch.is_grad_enabled() or not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        return left @ right
    return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight)
        if _swaps(rows, weight):
            return _product(weight, rows.T).T.contiguous() + bias
        return _product(rows, weight.T) + bias

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        rows, weight = ctx.saved_tensors
        for_rows = _product(gradient, weight) if ctx.needs_input_grad[0] else None
        return for_rows, _product(gradient.T, rows), gradient.sum(0)


def _suits_convolution(images: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> bool:
    return torch.is_grad_enabled() and bias is not None and _is_plain(images, weight, *rest)


def _is_plain(
    images: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int
) -> bool:
    return (
        images.ndim == 4
        and images.shape[1] == weight.shape[1]
        and weight.dtype == torch.float32
        and all(isinstance(pair, tuple) and len(pair) == 2 for pair in (stride, padding))
        and (dilation, groups) == ((1, 1), 1)
    )


def _convolution(images: Tensor, weight: Tensor, bias: Tensor, stride: Any, padding: Any) -> Tensor:
    """One that will be asked for its gradients."""
    step = stride[1]
    whole_steps = not any(size % step for size in (images.shape[3], weight.shape[3], padding[1]))
    if step > 1 and whole_steps and images.is_contiguous(memory_format=torch.channels_last):
        # oneDNN's gradients prefer channels to strides.
        images, weight, stride, padding = _folded(images, weight, stride, padding, step)
    if torch.is_autocast_enabled("cpu") and torch.get_num_threads() > 1:
        narrow = images.bfloat16(), weight.bfloat16(), bias.bfloat16()
        return _Convolution.apply(*narrow, stride, padding)
    return functional.conv2d(images, weight, bias, stride, padding)


def _folded(
    images: Tensor, weight: Tensor, stride: Any, padding: Any, columns: int
) -> tuple[Tensor, Tensor, Any, Any]:
    """The same sums on the same memory, with every `columns` pixels of a row taken as one."""
    images, weight = _columns_as_channels(images, columns), _columns_as_channels(weight, columns)
    return images, weight, (stride[0], stride[1] // columns), (padding[0], padding[1] // columns)


def _columns_as_channels(maps: Tensor, columns: int) -> Tensor:
    """[N, C, H, W] as [N, columns · C, H, W / columns]."""
    return maps.permute(0, 2, 3, 1).unflatten(2, (-1, columns)).flatten(3).permute(0, 3, 1, 2)


class _Convolution(torch.autograd.Function):
    """A convolution in bfloat16 that stays clear of oneDNN's kernel for the weights' gradient.

    That kernel's threads spin as they wait for each other, after every few images. When another
    process has taken a core from one of them, it runs a hundred times more slowly.
    """

    @staticmethod
    def forward(
        ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, stride: Any, padding: Any
    ) -> Tensor:
        ctx.save_for_backward(images, weight)
        ctx.steps = stride, padding
        return functional.conv2d(images, weight, bias, stride, padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (images, weight), (stride, padding) = ctx.saved_tensors, ctx.steps
        filters, channels, *kernel = weight.shape
        for_images = None
        if ctx.needs_input_grad[0]:
            for_images = _backward(gradient, images, weight, stride, padding, 0)
        rows = gradient.permute(0, 2, 3, 1).reshape(-1, filters)
        if filters >= _LEAST_FILTERS_FOR_PATCHES or stride != (1, 1):
            for_weight = rows.T @ _patches(images, kernel, stride, padding)
            for_weight = for_weight.view(filters, *kernel, channels).permute(0, 3, 1, 2)
        else:  # The patches would take longer to copy than float32 takes to compute.
            wide = gradient.float(), images.float(), weight.float()
            for_weight = _backward(*wide, stride, padding, 1)
        return for_images, for_weight, rows.sum(0), None, None


def _backward(
    gradient: Tensor, images: Tensor, weight: Tensor, stride: Any, padding: Any, which: int
) -> Tensor:
    """torch's own gradient for the images (`which` is 0) or for the weight (1)."""
    wanted = [index == which for index in range(3)]
    return torch.ops.aten.convolution_backward(
        gradient, images, weight, None, stride, padding, (1, 1), False, (0, 0), 1, wanted
    )[which]


def _patches(images: Tensor, kernel: list[int], stride: Any, padding: Any) -> Tensor:
    """Each window of `images` [B, C, H, W] as a row, with its channels innermost."""
    pixels = images.permute(0, 2, 3, 1)
    if any(padding):
        pixels = functional.pad(pixels, (0, 0, padding[1], padding[1], padding[0], padding[0]))
    # Four channels at a time, as one number, are copied faster.
    packs = pixels.shape[3] % 4 == 0 and pixels.is_contiguous() and not torch.is_grad_enabled()
    windows = pixels.view(torch.int64) if packs else pixels
    windows = windows.unfold(1, kernel[0], stride[0]).unfold(2, kernel[1], stride[1])
    patches = windows.permute(0, 1, 2, 4, 5, 3).flatten(3).flatten(0, 2)
    return patches.contiguous().view(images.dtype) if packs else patches
