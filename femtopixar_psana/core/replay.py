"""On one shot, a worker's time goes to a thousand small torch calls, of which numpy does most far sooner.

So the calls are recorded once. Those that the input does not enter are dropped, and the rest are replayed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .numpy_calls import NUMPY_CALLS, SHAPING

Arrays = dict[str, np.ndarray]
# What may be asked of a tensor without the answer hanging on its values.
METADATA = "shape", "ndim", "dim", "size", "__len__", "dtype", "device", "is_cpu"


class _Call(NamedTuple):
    name: str
    function: Callable[..., Any]
    arguments: tuple
    options: dict[str, Any]
    result: Any

    @property
    def changed(self) -> Tensor | None:
        in_place = self.name == "__setitem__" or (self.name.endswith("_") and not self.name.endswith("__"))
        return self.arguments[0] if in_place else None


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        self.calls.append(_Call(name, function, args, kwargs or {}, result))
        return result


class Replay:
    """`function` on arrays of the shapes and types of these `examples`. No value may steer it."""

    def __init__(self, function: Callable[..., Mapping[str, Tensor]], examples: Sequence[Tensor]) -> None:
        with torch.inference_mode():
            with _Recorder() as recorder:
                outputs = function(*examples)
            self._scope: dict[str, Any] = {}
            self._names = {id(tensor): f"input{number}" for number, tensor in enumerate(examples)}
            self._values = {self._names[id(tensor)]: tensor.numpy().copy() for tensor in examples}
            lines = [f"def replay({', '.join(self._values)}):"]
            changed = {_memory(call.changed) for call in recorder.calls if call.changed is not None}
            for call in recorder.calls:
                results = list(_tensors(call.result))
                live = any(id(tensor) in self._names for tensor in _tensors((call.arguments, call.options)))
                if live and not results and call.changed is None and call.name not in METADATA:
                    raise ValueError(f"{call.name} makes the function's course depend on its input")
                # A tensor that is changed later must be made anew each time.
                if (live and (results or call.changed is not None)) or any(
                    _memory(t) in changed for t in results
                ):
                    lines.append(f"    {self._statement(call, results)}")
            lines.append(f"    return {self._text(dict(outputs), _array)}")
        exec("\n".join(lines), self._scope)
        del self._names, self._values

    def __call__(self, *arrays: np.ndarray) -> Arrays:
        with np.errstate(all="ignore"), torch.inference_mode():
            return self._scope["replay"](*arrays)

    def _statement(self, call: _Call, results: list[Tensor]) -> str:
        """In numpy if that gives the types and shapes that torch gave, and else in torch."""
        expression = self._in_numpy(call, results) or self._in_torch(call)
        names = [f"value{len(self._values) + number}" for number in range(len(results))]
        several = isinstance(call.result, tuple)
        statement = f"{', '.join(names)}{',' * several} = {expression}" if names else expression
        with np.errstate(all="ignore"):
            exec(statement, self._scope, self._values)
        self._names.update(zip(map(id, results), names))
        return statement

    def _in_numpy(self, call: _Call, results: list[Tensor]) -> str | None:
        if call.name in SHAPING:
            shaped = self._text(call.arguments[0], _array)
            expression = f"{self._constant(SHAPING[call.name])}({shaped}, {tuple(call.result.shape)})"
        elif call.name in NUMPY_CALLS:
            arguments = [self._text(each, _array) for each in call.arguments]
            arguments += [f"{name}={self._text(each, _array)}" for name, each in call.options.items()]
            expression = f"{self._constant(NUMPY_CALLS[call.name])}({', '.join(arguments)})"
        else:
            return None
        used = (self._names.get(id(tensor)) for tensor in _tensors((call.arguments, call.options)))
        copies = {name: self._values[name].copy() for name in used if name}
        with suppress(TypeError, ValueError, IndexError), np.errstate(all="ignore"):
            found = eval(expression, self._scope, copies)
            found = () if found is None else found if isinstance(found, tuple) else (found,)
            kinds = [(each.dtype, each.shape) for each in found if isinstance(each, np.ndarray)]
            if kinds == [(_array(each).dtype, each.shape) for each in results]:
                return expression
        return None

    def _in_torch(self, call: _Call) -> str:
        wrap = self._constant(torch.from_numpy)
        arguments, options = (self._text(each, lambda tensor: tensor, wrap) for each in call[2:4])
        called = f"{self._constant(call.function)}(*{arguments}, **{options})"
        if isinstance(call.result, tuple):
            return f"[each.numpy() for each in {called}]"
        return f"{called}.numpy()" if isinstance(call.result, Tensor) else called

    def _text(self, value: Any, as_constant: Callable[[Tensor], Any], wrap: str = "") -> str:
        if isinstance(value, Tensor):
            name = self._names.get(id(value))
            return f"{wrap}({name})" if name else self._constant(as_constant(value))
        if not list(_tensors(value)):
            return self._constant(value)
        if isinstance(value, dict):
            return (
                "{" + "".join(f"{k!r}: {self._text(v, as_constant, wrap)}, " for k, v in value.items()) + "}"
            )
        items = "".join(f"{self._text(each, as_constant, wrap)}, " for each in value)
        return f"[{items}]" if isinstance(value, list) else f"({items})"

    def _constant(self, value: Any) -> str:
        name = f"constant{len(self._scope)}"
        self._scope[name] = value
        return name


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensors(each)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
