"""LUTE's parameter models for `femtopixar analyze` and `femtopixar report`. `install` puts them in place."""

# No postponed annotations: pydantic 1 evaluates these, on Python 3.9 too.
import os
from typing import Any, Optional

from pydantic import Field, PositiveInt, validator

from .base import ThirdPartyParameters

__all__ = ["AnalyzeXTCAVParameters", "ReportXTCAVParameters"]


def _one_word(text: str) -> str:
    if text and len(text.split()) > 1:
        raise ValueError(f"LUTE would split {text!r} at its spaces")
    return text


def _run_name(values: dict[str, Any]) -> str:
    header = values["lute_config"]
    return f"{header.work_dir}/femtopixar/{header.experiment}_Run{int(header.run):04d}"


def _ranks() -> int:
    """LUTE keeps one of the job's tasks for itself."""
    return max(int(os.environ.get("SLURM_NTASKS", 1)) - 1, 1)


class AnalyzeXTCAVParameters(ThirdPartyParameters):
    """X-ray power and pulse energies of each shot of a run, from the XTCAV."""

    class Config(ThirdPartyParameters.Config):
        extra = "forbid"

    executable: str = Field("mpirun", description="The MPI launcher.", flag_type="")
    ranks: PositiveInt = Field(default_factory=_ranks, description="Ranks.", flag_type="-", rename_param="n")
    program: str = Field("femtopixar analyze", description="The command.", flag_type="")
    source: str = Field("", description="SOURCE. By default the header's run.", flag_type="")
    model: str = Field(description="A model, or a folder of models by run.", flag_type="--")
    dark: Optional[str] = Field(description="Replaces the model's dark.", flag_type="--")
    use: Any = Field(description="A mapping, with the keys of --use.", flag_type="")
    max_shots: Optional[PositiveInt] = Field(description="Events.", flag_type="--", rename_param="max-shots")
    frozen: bool = Field(False, description="Never adapt the model.", flag_type="--")
    overwrite: bool = Field(False, description="Replace an existing result.", flag_type="--")
    output: str = Field("", description="The result. By default in work_dir.", flag_type="--", is_result=True)

    @validator("source", always=True)
    def _source(cls, source: str, values: dict[str, Any]) -> str:
        return source or "exp={0.experiment},run={0.run}".format(values["lute_config"])

    @validator("output", always=True)
    def _output(cls, output: str, values: dict[str, Any]) -> str:
        return output or f"{_run_name(values)}.h5"

    @validator("use")
    def _use(cls, use: Any) -> str:
        if not isinstance(use := use or {}, dict):
            raise ValueError("it must map keys to values, as in {streak: 80.5}")
        return " ".join(_one_word(f"--use={key}={value}") for key, value in use.items())

    _words = validator("source", "model", "dark", "output", allow_reuse=True)(_one_word)


class ReportXTCAVParameters(ThirdPartyParameters):
    """The report of an XTCAV result, as one HTML file."""

    class Config(ThirdPartyParameters.Config):
        extra = "forbid"

    executable: str = Field("femtopixar", description="The program.", flag_type="")
    command: str = Field("report --overwrite", description="Its command.", flag_type="")
    result: str = Field("", description="By default, AnalyzeXTCAV's default output.", flag_type="")
    output: str = Field("", description="The page. By default in work_dir.", flag_type="--", is_result=True)

    @validator("result", always=True)
    def _result(cls, result: str, values: dict[str, Any]) -> str:
        return _one_word(result or f"{_run_name(values)}.h5")

    @validator("output", always=True)
    def _output(cls, output: str, values: dict[str, Any]) -> str:
        return _one_word(output or f"{_run_name(values)}.html")
