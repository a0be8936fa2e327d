"""A node for AMI2's graph. Load this file under Manage Library. It has not been run in AMI2."""

from __future__ import annotations

from typing import Any

import ami.graph_nodes
from ami.flowchart.library.common import CtrlNode
from amitypes import Array1d, Array2d

BEAM = "amplitude_mv", "phase_deg", "charge"
CALIBRATION = "um_per_px", "streak", "cal_amplitude_mv", "cal_phase_deg", "dump_gev", "dispersion"
OUTPUTS = {
    "status": int,
    "time_fs": Array1d,
    "power_gw": Array1d,
    "pulse_energy_uj": Array1d,
    "total_energy_uj": float,
    "delay_fs": float,
    "duration_fs": float,
}


class FemtoPixar(CtrlNode):
    """X-ray power and pulse energies from an XTCAV frame. The charge is in electrons or pC."""

    nodeName = "FemtoPixar"
    uiTemplate = (("model", "file_in"), ("dark", "file_in"))

    def __init__(self, name: str) -> None:
        inputs = {"frame": Array2d} | dict.fromkeys((*BEAM, *CALIBRATION), float)
        terminals = {key: {"io": "in", "ttype": kind} for key, kind in inputs.items()}
        terminals |= {key: {"io": "out", "ttype": kind} for key, kind in OUTPUTS.items()}
        super().__init__(name, terminals=terminals)

    def to_operation(self, inputs: dict[str, str], **options: Any) -> Any:
        from femtopixar_psana import FrameAnalyzer

        analyzer = FrameAnalyzer(self.values["model"], self.values["dark"] or None)
        terminals, beam, outputs = list(inputs), BEAM, list(OUTPUTS)

        def measure(*arguments: Any) -> tuple:
            given = dict(zip(terminals, arguments))
            row = analyzer(*(given.pop(key) for key in ("frame", *beam)), pvs=given)
            return tuple(analyzer.time_fs if key == "time_fs" else row[key] for key in outputs)

        return ami.graph_nodes.Map(name=f"{self.name()}_operation", inputs=inputs, func=measure, **options)
