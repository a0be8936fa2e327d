"""Why a shot has no result."""

import json
from enum import IntEnum


class Status(IntEnum):
    """The numbers are stored in result files, so they never change meaning."""

    OK = 0
    NO_FRAME = 1
    NO_BEAM_DATA = 2
    BEAM_DATA_DAMAGED = 3
    BAD_CALIBRATION = 4
    BAD_CHARGE = 5
    RF_OFF_CROSSING = 6
    BAD_FRAME = 7
    DARK_MISMATCH = 8
    NO_BUNCH = 9
    SATURATED = 10
    CLIPPED = 11
    UNFAMILIAR_BUNCH = 12
    UNMASKED_LASING = 13
    PULSES_UNRESOLVED = 14
    FIT_FAILED = 15
    NO_GAS_MONITOR = 16
    NO_EVENT_ID = 17
    ERROR = 18
    MODEL_MISFIT = 19
    OTHER_MODE = 20
    BUNCH_COUNT = 21

    @property
    def label(self) -> str:
        return self.name.lower()


ADVICE = {
    Status.NO_FRAME: "the event holds no camera frame; the camera may run below beam rate",
    Status.NO_BEAM_DATA: "the event holds no ebeam data; check that it is in the DAQ partition",
    Status.BEAM_DATA_DAMAGED: "ebeam marks the dump charge or the XTCAV amplitude or phase as damaged",
    Status.BAD_CALIBRATION: "a calibration value or the RF amplitude is zero, missing or absurd; "
    "check the XTCAV PVs",
    Status.BAD_CHARGE: "the bunch charge is zero, missing or absurd; the beam may have been off",
    Status.RF_OFF_CROSSING: "the XTCAV phase is more than 60 degrees from its zero crossing",
    Status.BAD_FRAME: "the frame holds NaN or infinity, or its size contradicts the camera region",
    Status.DARK_MISMATCH: "the dark does not cover this camera region; pass a new one with --dark",
    Status.NO_BUNCH: "nothing on the screen stands above the noise: a dropped shot, or no beam",
    Status.SATURATED: "the camera saturates; lower its gain or put in a filter",
    Status.CLIPPED: "the bunch touches the edge of the frame; centre it or widen the camera region",
    Status.UNFAMILIAR_BUNCH: "the bunch is unlike the training set; take a lasing-off run and train again",
    Status.UNMASKED_LASING: "the bunch lases outside the masks; train with this run as --lasing, "
    "or with more --pulses",
    Status.PULSES_UNRESOLVED: "two pulses are too close to tell apart; "
    "train with fewer --pulses to get their sum",
    Status.FIT_FAILED: "the pulse fit gave no finite answer",
    Status.NO_GAS_MONITOR: "the model scales to the gas monitor, which has no reading; "
    "train without --scale-to-gem",
    Status.NO_EVENT_ID: "psana1 gave the event no time, so it cannot be matched with other data",
    Status.ERROR: "the analysis raised an exception inside a producer; its log has the first",
    Status.MODEL_MISFIT: "over many shots, the beam is not the one that the model was made for; "
    "run `femtopixar retarget` on this run",
    Status.OTHER_MODE: "the model is for lasing along the whole bunch, and this run has short pulses; "
    "train with this run as --lasing",
    Status.BUNCH_COUNT: "the screen shows more or fewer separate bunches than the model has; "
    "train on runs of this set-up, or move twin bunches apart in energy",
}
REASONS_JSON = json.dumps({status.value: status.label for status in Status})
WITHOUT_BUNCH = (Status.NO_FRAME, Status.NO_BUNCH)


class Rejected(Exception):
    """Raised by a stage that cannot use a shot. It becomes that shot's status."""

    def __init__(self, status: Status) -> None:
        super().__init__(f"{status.label}: {ADVICE[status]}")
        self.status = status
