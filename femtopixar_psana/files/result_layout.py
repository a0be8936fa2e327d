"""Where things lie in a result file. Light enough for a reader that wants no torch."""

ROWS, ABOUT = "femtopixar", "UserDataCfg/femtopixar"
MODELS = "adapted_models"  # in ABOUT
