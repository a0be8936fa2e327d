"""Numpy's equal of each torch call that the workers make often, by its name and with torch's arguments.

A call that is not here, or whose arguments do not fit, is left to torch.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np
from scipy import special
from scipy.linalg import blas, lapack

Array = np.ndarray


def _expanded(x: Array, shape: tuple[int, ...]) -> Array:
    """A copy, as no worker writes to what it has expanded. That is quicker than `broadcast_to`."""
    result = np.empty(shape, x.dtype)
    result[...] = x
    return result


def _clamp(x: Array, min: Any = None, max: Any = None) -> Array:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def _reduction(function: Any) -> Callable[..., Array]:
    return lambda x, dim, keepdim=False: function.reduce(x, dim, None, None, keepdim)


def _pad(x: Array, pad: Sequence[int], mode: str = "constant", value: None = None) -> Array:
    if mode != "constant" or value:
        raise ValueError("only zeros")
    before, after = pad
    padded = np.zeros((*x.shape[:-1], before + x.shape[-1] + after), x.dtype)
    padded[..., before : before + x.shape[-1]] = x
    return padded


def _stack(arrays: Sequence[Array], dim: int = 0) -> Array:
    return np.concatenate(
        [each[(slice(None),) * range(each.ndim + 1)[dim] + (None,)] for each in arrays], dim
    )


def _diff(x: Array, *, dim: int = -1) -> Array:
    x = x.swapaxes(dim, -1)
    return (x[..., 1:] - x[..., :-1]).swapaxes(dim, -1)


@lru_cache(maxsize=64)
def _grid(shape: tuple[int, ...]) -> list[Array]:
    return list(np.indices(shape, sparse=True))


def _along(dim: int, index: Array) -> tuple[Array, ...]:
    others = _grid(index.shape).copy()
    others[dim] = index
    return tuple(others)


def _scatter(x: Array, dim: int, index: Array, values: Any) -> Array:
    x = x.copy()
    x[_along(dim, index)] = values
    return x


def _nan_to_num(x: Array, nan: float, posinf: float | None = None, neginf: float | None = None) -> Array:
    return x.copy() if np.isfinite(x).all() else np.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)


def _diagonal(x: Array, *, dim1: int, dim2: int) -> Array:
    diagonal = x.diagonal(0, dim1, dim2)
    diagonal.flags.writeable = True  # as torch's is
    return diagonal


def _cholesky(x: Array) -> tuple[Array, Array]:
    (matrix,) = x
    root, failed = lapack.dpotrf(matrix, lower=True)
    return root[None], np.array([failed], np.int32)


def _solve_triangular(x: Array, columns: Array, *, upper: bool) -> Array:
    (matrix,) = x
    return blas.dtrsm(1.0, matrix, columns.reshape(columns.shape[-2:]), lower=not upper)[None]


def _repeat_pixels(x: Array, *, scale_factor: Sequence[int], mode: str, **_: Any) -> Array:
    if mode != "nearest" or scale_factor[0] != 1:
        raise ValueError("only along a row")
    return x.repeat(scale_factor[1], 3)


def _norm(x: Array, *, dim: Any, p: str = "fro", keepdim: bool = False, dtype: None = None) -> Array:
    if p != "fro":
        raise ValueError("only the Euclidean norm")
    return np.sqrt((x * x).sum(dim, keepdims=keepdim))


def _convolve_row(
    x: Array, weight: Array, bias: Array, stride: Sequence[int], padding: Sequence[int]
) -> Array:
    """`conv2d` of one picture that is one row high."""
    ((channels,),), (outputs, inputs, _, width) = x.swapaxes(1, 2), weight.shape
    padded = _pad(channels, (padding[1], padding[1]))
    (across, along), count = padded.strides, (padded.shape[1] - width) // stride[1] + 1
    windows = np.ndarray((inputs, width, count), x.dtype, padded, 0, (across, along, along * stride[1]))
    return (weight.reshape(outputs, -1) @ windows.reshape(-1, count) + bias[:, None])[None, :, None]


# These take the array and the shape of the result.
SHAPING: dict[str, Callable[..., Any]] = {
    "expand": _expanded,
    **dict.fromkeys(("flatten", "unflatten", "view", "view_as", "reshape"), cast(Any, Array.reshape)),
}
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
    "norm": _norm,
    "mean": lambda x, dim: (total := np.add.reduce(x, dim)) * (total.size / x.size),
    "argmax": lambda x, dim: x.argmax(dim),
    "gather": lambda x, dim, index: x[_along(dim, index)],
    "scatter": _scatter,
    "nan_to_num": _nan_to_num,
    "diagonal": _diagonal,
    "zeros_like": lambda x: np.zeros(x.shape, x.dtype),
    "ones_like": lambda x: np.ones(x.shape, x.dtype),
    "full_like": lambda x, value: np.full(x.shape, value, x.dtype),
    "new_ones": lambda x, shape: np.ones(shape, x.dtype),
    "remainder": np.remainder,
    "frac": lambda x: x - np.trunc(x),
    "lerp": lambda x, end, weight: x + weight * (end - x),
    "special_ndtr": special.ndtr,
    "linalg_cholesky_ex": _cholesky,
    "linalg_solve_triangular": _solve_triangular,
    "interpolate": _repeat_pixels,
    "contiguous": lambda x, memory_format=None: x,
    "cumsum": lambda x, dim: np.add.accumulate(x, dim),
    "diff": _diff,
    "clone": lambda x: x.copy(),
    "float": lambda x: x.astype(np.float32, copy=False),
    "double": lambda x: x.astype(np.float64, copy=False),
    "long": lambda x: x.astype(np.int64, copy=False),
    "T": lambda x: x.T,
    "mT": lambda x: x.swapaxes(-1, -2),
    "transpose": lambda x, one, other: x.swapaxes(one, other),
    "unbind": lambda x, dim: tuple(
        x[(slice(None),) * range(x.ndim)[dim] + (n,)] for n in range(x.shape[dim])
    ),
    "index_select": lambda x, dim, index: x.take(index, dim),
    "cat": lambda arrays, dim=0: np.concatenate(arrays, dim),
    "stack": _stack,
    "pad": _pad,
    "conv2d": _convolve_row,
}
