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
    CAMERA_FAULT = 22
    REPEATED_FRAME = 23
    WEAK_STREAK = 24
    ENERGY_FLIPPED = 25
    TRANSPOSED = 26

    @property
    def label(self) -> str:
        return self.name.lower()


# What each means, and what to do. The table in docs/report.md has the same words.
ADVICE = {
    Status.NO_FRAME: "the event holds no camera frame; that is normal for a camera below beam rate. "
    "If none does, check that the camera is triggered and recorded",
    Status.NO_BEAM_DATA: "the event holds no ebeam data; check that it is in the DAQ partition, "
    "or give the amplitude, phase and charge with --use",
    Status.BEAM_DATA_DAMAGED: "ebeam marks the dump charge or the XTCAV amplitude or phase as damaged; "
    "have ebeam checked, or give the value with --use",
    Status.BAD_CALIBRATION: "a calibration value or the RF amplitude is zero, missing or absurd; "
    "check the XTCAV PVs, or give values with --use",
    Status.BAD_CHARGE: "the bunch charge is zero, missing or absurd; "
    "check that the beam was on, and that ebeam is sound",
    Status.RF_OFF_CROSSING: "the XTCAV phase is more than 60 degrees from its zero crossing; "
    "have it phased or, if only its readback has drifted, pass --use phase_deg=90 or -90",
    Status.BAD_FRAME: "the frame holds NaN or infinity, or its size contradicts the camera region; "
    "check the camera-region PVs, or give values with --use",
    Status.DARK_MISMATCH: "the dark does not cover this camera region; pass a new one with --dark",
    Status.NO_BUNCH: "nothing on the screen stands above the noise: a dropped shot, or no beam; "
    "if on every frame, check that the screen is in and the beam is on it",
    Status.SATURATED: "the camera saturates; lower its gain or put in a filter",
    Status.CLIPPED: "the edge of the frame or of the screen cuts the bunch; "
    "centre it, or widen the camera region",
    Status.UNFAMILIAR_BUNCH: "the bunch is unlike the training set; take a lasing-off run and train again",
    Status.UNMASKED_LASING: "the bunch lases outside the masks; train with this run as --lasing, "
    "or with more --pulses",
    Status.PULSES_UNRESOLVED: "two pulses are too close to tell apart; "
    "train with fewer --pulses to get their sum",
    Status.FIT_FAILED: "the pulse fit gave no finite answer; if on more than a few shots, report it",
    Status.NO_GAS_MONITOR: "the model scales to the gas monitor, which has no reading; "
    "train without --scale-to-gem",
    Status.NO_EVENT_ID: "psana1 gave the event no time, so it cannot be matched with other data; "
    "if on more than a few events, report it",
    Status.ERROR: "the analysis raised an exception inside a producer; "
    "report it with the log, which has the first",
    Status.MODEL_MISFIT: "over many shots, the beam is not the one that the model was made for; "
    "run `femtopixar retarget` on this run",
    Status.OTHER_MODE: "the model is for lasing along the whole bunch, and this run has short pulses; "
    "train with this run as --lasing",
    Status.BUNCH_COUNT: "the screen shows more or fewer separate bunches than the model has; "
    "train on runs of this set-up, or move twin bunches apart in energy",
    Status.CAMERA_FAULT: "the frame has a flash, a burn, lost rows or a ghost image on or by the bunch; "
    "look at it with `femtopixar show`, and have the camera and the screen checked",
    Status.REPEATED_FRAME: "the frame is the one before it again; check the camera's trigger and its rate",
    Status.WEAK_STREAK: "the bunch spans too few columns to resolve its pulses; turn the deflector up",
    Status.ENERGY_FLIPPED: "the bunch is upside down; "
    "reverse the sign of mev_per_px, or of the dispersion, with --use",
    Status.TRANSPOSED: "rows and columns are swapped; frames must be (energy rows, time columns)",
}
REASONS_JSON = json.dumps({status.value: status.label for status in Status})
WITHOUT_BUNCH = (Status.NO_FRAME, Status.NO_BUNCH)


class Rejected(Exception):
    """Raised by a stage that cannot use a shot. It becomes that shot's status."""

    def __init__(self, status: Status) -> None:
        super().__init__(f"{status.label}: {ADVICE[status]}")
        self.status = status
