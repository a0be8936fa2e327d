"""Numpy's equal of each torch call that the workers make often, by its name and with torch's arguments.

A call that is not here, or whose arguments do not fit, is left to torch.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Array = np.ndarray
RESHAPING = "flatten", "unflatten", "view", "view_as", "reshape"


def _clamp(x: Array, min: Any = None, max: Any = None) -> Array:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def _reduction(function: np.ufunc) -> Callable[..., Array]:
    return lambda x, dim, keepdim=False: function.reduce(x, dim, None, None, keepdim)


def _pad(x: Array, pad: Sequence[int], mode: str = "constant", value: None = None) -> Array:
    if mode != "constant" or value:
        raise ValueError("only zeros")
    before, after = pad
    padded = np.zeros((*x.shape[:-1], before + x.shape[-1] + after), x.dtype)
    padded[..., before : before + x.shape[-1]] = x
    return padded


def _stack(arrays: Sequence[Array], dim: int = 0) -> Array:
    return np.concatenate([each[(slice(None),) * range(each.ndim + 1)[dim] + (None,)] for each in arrays], dim)


def _diff(x: Array, *, dim: int = -1) -> Array:
    x = x.swapaxes(dim, -1)
    return (x[..., 1:] - x[..., :-1]).swapaxes(dim, -1)


def _convolve_row(x: Array, weight: Array, bias: Array, stride: Sequence[int], padding: Sequence[int]) -> Array:
    """`conv2d` of one picture that is one row high."""
    ((channels,),), (outputs, inputs, _, width) = x.swapaxes(1, 2), weight.shape
    padded = _pad(channels, (padding[1], padding[1]))
    (across, along), count = padded.strides, (padded.shape[1] - width) // stride[1] + 1
    windows = np.ndarray((inputs, width, count), x.dtype, padded, 0, (across, along, along * stride[1]))
    return (weight.reshape(outputs, -1) @ windows.reshape(-1, count) + bias[:, None])[None, :, None]


NUMPY_CALLS: dict[str, Callable[..., Any]] = {
    "__getitem__": operator.getitem,
    "__setitem__": operator.setitem,
    "add": np.add,
    "sub": np.subtract,
    "__rsub__": lambda x, other: other - x,
    "mul": np.multiply,
    "div": np.divide,
    "pow": operator.pow,
    "neg": np.negative,
    "add_": operator.iadd,
    "sub_": operator.isub,
    "mul_": operator.imul,
    "matmul": np.matmul,
    "gt": np.greater,
    "lt": np.less,
    "ne": np.not_equal,
    "__eq__": np.equal,
    "__or__": operator.or_,
    "__and__": operator.and_,
    "__invert__": operator.invert,
    **{
        name: getattr(np, name)
        for name in ("abs", "sqrt", "square", "exp", "log", "log2", "floor", "isfinite", "where")
    },
    **{name: getattr(np, name) for name in ("hypot", "copysign", "maximum", "minimum")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "silu": lambda x, inplace: x / (1 + np.exp(-x)),
    "clamp": _clamp,
    "sum": _reduction(np.add),
    "amax": _reduction(np.maximum),
    "any": _reduction(np.logical_or),
    "all": _reduction(np.logical_and),
    "norm": lambda x, *, dim: np.sqrt(np.add.reduce(x * x, dim)),
    "cumsum": lambda x, dim: np.add.accumulate(x, dim),
    "diff": _diff,
    "clone": lambda x: x.copy(),
    "float": lambda x: x.astype(np.float32, copy=False),
    "double": lambda x: x.astype(np.float64, copy=False),
    "long": lambda x: x.astype(np.int64, copy=False),
    "T": lambda x: x.T,
    "mT": lambda x: x.swapaxes(-1, -2),
    "transpose": lambda x, one, other: x.swapaxes(one, other),
    "unbind": lambda x, dim: tuple(x[(slice(None),) * range(x.ndim)[dim] + (n,)] for n in range(x.shape[dim])),
    "index_select": lambda x, dim, index: x.take(index, dim),
    "cat": lambda arrays, dim=0: np.concatenate(arrays, dim),
    "stack": _stack,
    "pad": _pad,
    "conv2d": _convolve_row,
}
