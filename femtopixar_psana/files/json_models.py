"""Models of formats 1 and 2: one JSON document, whose arrays point to datasets."""

from __future__ import annotations

import json
from typing import Any

import h5py
import numpy as np

from .schema import Values

TAG = "$"  # it names the class that wrote an object, which we no longer need


def read_json_model(group: h5py.Group) -> Values:
    """Nested dicts of arrays and numbers, under the names that those formats gave them."""

    def resolved(members: Values) -> Any:
        tag = members.pop(TAG, None)
        if tag in ("Tensor", "ndarray"):
            return group[members["at"]][...]
        return {name: np.array(v) if tag and isinstance(v, list) else v for name, v in members.items()}

    return json.loads(group["outline"][...].tobytes(), object_hook=resolved)
