"""A default detector for the producers of smalldata_tools."""

from __future__ import annotations

import json
import logging
from typing import Any

from .. import __version__
from ..core.columns import columns_of
from ..core.shot import Shot
from ..core.status import REASONS_JSON, Status
from .events import EventAnalyzer, Values, as_values

logger = logging.getLogger(__name__)


class FemtoPixarDetector:
    """Append it to a producer's `default_dets`. The other arguments are those of `EventAnalyzer`."""

    def __init__(self, model: Any, run: Any = None, name: str = "femtopixar", **options: Any) -> None:
        self._events = EventAnalyzer(model, run, **options)
        self.name, self.detname, self._failed = name, self._events.layout["camera"], False

    def in_run(self) -> bool:
        return True  # or it could not have been made

    def data(self, evt: Any) -> Values:
        try:
            return self._events(evt)
        except Exception:
            # A producer would swallow it, and its writer would fill the missing status with "ok".
            if not self._failed:
                logger.exception("%s failed on an event; all such events get the status 'error'", self.name)
            self._failed = True
            return as_values(self._events.analyzer.analyze([Shot(None, status=Status.ERROR)])[0])

    def params_as_dict(self) -> Values:
        model = self._events.analyzer.model
        return {
            "time_fs": self._events.time_fs.copy(),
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
