"""X-ray power and pulse energies from XTCAV images, by the femto-PIXAR method."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

_HOMES = {
    "Analyzer": "analyzer",
    "Beamline": "simulation.beam",
    "Dark": "imaging.dark",
    "EventAnalyzer": "plugin.events",
    "FemtoPixarDetector": "plugin.detector",
    "InputError": "errors",
    "LasingOnCharacterization": "plugin.lasing_on",
    "Model": "methods.model",
    "Rejected": "status",
    "Result": "files.loading",
    "Shot": "shot",
    "Status": "status",
    "TrainSettings": "methods.settings",
    "analyze": "api",
    "load": "files.loading",
    "load_dark": "files.dark",
    "load_model": "files.model",
    "make_dark": "imaging.darkroom",
    "read_shots": "sources.opening",
    "retarget": "api",
    "save_dark": "files.dark",
    "save_model": "files.model",
    "simulate": "simulation.beam",
    "simulate_dark": "simulation.beam",
    "train": "api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    # On first use: the command must set its thread counts before numpy loads, and torch takes seconds.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
