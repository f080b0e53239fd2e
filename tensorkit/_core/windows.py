"""The geometry of a window that slides over images, shared by patches, pooling and convolution."""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorkit._core.arrays import Array, as_array, behaved, has_kernel
from tensorkit._core.threads import threads_for
from tensorkit._kernels import memory
from tensorkit._kernels.tasks import call_in_slices

Pair: TypeAlias = tuple[int, int]
PairLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

# Kernels add a few coordinates together, and the sum must fit an index.
_LARGEST_EXTENT = sys.maxsize // 4

# A strided pixel may cost as much as this many streamed elements. Slices for Ctrl-C allow for it.
_DEAREST_PIXEL = 16

# The image rows of a band stay in cache, and its patch rows are long enough to be prefetched.
_WORK_PER_BAND = 1 << 19


def pair(name: str, value: PairLike, least: int) -> Pair:
    """The argument `name` as (vertical, horizontal), each at least `least`."""
    if type(value) is int and least <= value <= _LARGEST_EXTENT:
        return value, value
    items = value if isinstance(value, tuple | list) or np.iterable(value) else [value]
    try:
        numbers = [operator.index(item) for item in items]
    except TypeError:
        raise TypeError(f"{name} must be an int or a pair of ints, got {value!r}") from None
    if len(numbers) not in (1, 2):
        raise ValueError(f"{name} must be an int or a pair of ints, got {value!r}")
    if min(numbers) < least:
        raise ValueError(f"{name} must be at least {least}, got {value!r}")
    if max(numbers) > _LARGEST_EXTENT:
        raise ValueError(f"{name} must be at most {_LARGEST_EXTENT}, got {value!r}")
    return numbers[0], numbers[-1]


class Window(NamedTuple):
    """Each field is (vertical, horizontal). `before` and `after` are the padding."""

    kernel: Pair
    stride: Pair
    dilation: Pair
    before: Pair
    after: Pair

    @classmethod
    def checked(
        cls, kernel_size: PairLike, stride: PairLike, padding: PairLike, dilation: PairLike = 1
    ) -> Self:
        """The window that an operation's arguments describe, padded equally on both sides."""
        margin = pair("padding", padding, 0)
        return cls(
            pair("kernel_size", kernel_size, 1),
            pair("stride", stride, 1),
            pair("dilation", dilation, 1),
            margin,
            margin,
        )

    @property
    def taps(self) -> int:
        return self.kernel[0] * self.kernel[1]

    @property
    def span(self) -> Pair:
        """The height and width that the dilated kernel covers."""
        (kh, kw), (dh, dw) = self.kernel, self.dilation
        return dh * (kh - 1) + 1, dw * (kw - 1) + 1

    def padded_to_same(self) -> Self:
        """Padded so that, at stride 1, the output has the image's size. An odd pixel goes last."""
        height, width = self.span
        before = (height - 1) // 2, (width - 1) // 2
        return self._replace(before=before, after=(height // 2, width // 2))

    def output_size(self, image_size: Sequence[int]) -> Pair:
        """How many positions the window takes down and across an image of (height, width)."""
        height = image_size[0] + self.before[0] + self.after[0]
        width = image_size[1] + self.before[1] + self.after[1]
        span = self.span
        if max(height, width) > _LARGEST_EXTENT:
            raise ValueError(f"padding {self.before} makes the input too large: {height} x {width}")
        if span[0] > height or span[1] > width:
            raise ValueError(
                f"kernel_size {self.kernel} with dilation {self.dilation} spans "
                f"{span[0]} x {span[1]}, more than the {image_size[0]} x {image_size[1]} image, "
                f"which is {height} x {width} with its padding"
            )
        return (height - span[0]) // self.stride[0] + 1, (width - span[1]) // self.stride[1] + 1


def kernel_operand(name: str, value: ArrayLike) -> Array:
    """The argument `name` as an aligned, native array of a dtype that has kernels."""
    array = as_array(value)
    if not has_kernel(array):
        kind = "an array" if type(array) is np.ndarray else f"a {type(array).__name__}"
        raise TypeError(
            f"{name} must be a plain array of bools, integers or floats of up to 64 bits, "
            f"got {kind} of dtype {array.dtype}"
        )
    return behaved(array)


def as_images(name: str, value: ArrayLike) -> tuple[Array, bool]:
    """The argument `name` as an NCHW `kernel_operand`, and whether it came with its N axis."""
    array = kernel_operand(name, value)
    if array.ndim not in (3, 4):
        raise ValueError(f"{name} must have shape (N, C, H, W) or (C, H, W), got {array.shape}")
    return (array, True) if array.ndim == 4 else (array[None], False)


def as_numbers(images: Array) -> Array:
    return images.astype(np.uint8) if images.dtype.kind == "b" else images


def new_result(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An uninitialised result, unless its size in bytes overflows."""
    if math.prod(filter(None, shape)) * np.dtype(dtype).itemsize > sys.maxsize:
        raise ValueError(f"the result would have shape {shape}, which is too large")
    return memory.empty(shape, dtype)


def run_in_slices(kernel: Callable[..., None], n_tasks: int, work: int, *args: object) -> None:
    """Call ``kernel(*args, first, last, n_threads)`` over tasks that touch `work` elements."""
    call_in_slices(kernel, args, n_tasks, _DEAREST_PIXEL * work, threads_for(work))


def run_in_bands(
    kernel: Callable[..., None], n_planes: int, n_rows: int, work: int, *args: object
) -> None:
    """`run_in_slices` with planes cut into bands of rows, whose number follows `args`."""
    bands, n_threads = work // (n_planes * _WORK_PER_BAND) + 1, threads_for(work)
    if n_planes * bands < 8 * n_threads:  # Too few tasks to even out by themselves.
        bands += -bands % n_threads
    bands = min(bands, n_rows)
    run_in_slices(kernel, n_planes * bands, work, *args, bands)
