"""A default detector for the producers of smalldata_tools."""

from __future__ import annotations

import json
import logging
import os
from pathlib import Path
from typing import Any

from .. import __version__
from ..core.columns import columns_of
from ..core.errors import InputError
from ..core.head import HEAD, UNKNOWN
from ..core.shot import Shot
from ..core.status import REASONS_JSON, Status
from ..sources.layout import DETECTOR_NAMES, NoCamera
from .events import EventAnalyzer, Values, as_values

logger = logging.getLogger(__name__)


class FemtoPixarDetector:
    """Append it to a producer's `default_dets`. The other arguments are those of `EventAnalyzer`.

    One producer serves every run, so in a run without the camera it is not `in_run`, and gives nothing.
    """

    def __init__(self, model: Any, run: Any = None, name: str = "femtopixar", **options: Any) -> None:
        self.name, self.detname, self._failed = name, DETECTOR_NAMES["camera"][0], False
        self._events: EventAnalyzer | None = None
        try:
            self._events = EventAnalyzer(model, run, **options)
            self.detname = self._events.layout["camera"]
        except NoCamera as error:
            if isinstance(model, (str, os.PathLike)) and not Path(model).exists():
                raise InputError(f"there is no model at {model}") from None
            logger.warning("%s is left out: %s", name, error)

    def in_run(self) -> bool:
        return self._events is not None

    def data(self, evt: Any) -> Values:
        if self._events is None:
            return {}
        try:
            return self._events(evt)
        except Exception:
            # A producer would swallow it, and its writer would fill the missing status with "ok".
            if not self._failed:
                logger.exception("%s failed on an event; all such events get the status 'error'", self.name)
            self._failed = True
            return as_values(self._events.analyzer.analyze([Shot(None, status=Status.ERROR)])[0])

    def params_as_dict(self) -> Values:
        if self._events is None:
            return {}
        model = self._events.analyzer.model
        return {
            "time_fs": self._events.time_fs.copy(),
            HEAD: self._events.layout.get(HEAD, UNKNOWN),
            "package_version": __version__,
            "method": model.method,
            "scaled_to_gas_monitor": int(model.info["settings"]["scale_to_gem"]),
            "units": json.dumps(
                {column.name: column.units for column in columns_of(self._events.analyzer.dtype)}
            ),
            "reasons": REASONS_JSON,
            "calibration": json.dumps(self._events.layout),
            "model": json.dumps(model.info),
        }
