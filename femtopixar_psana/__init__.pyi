from .analysis.analyzer import Analyzer as Analyzer
from .api import analyze as analyze
from .api import read_shots as read_shots
from .api import retarget as retarget
from .api import train as train
from .core.errors import InputError as InputError
from .core.shot import Shot as Shot
from .core.status import Rejected as Rejected
from .core.status import Status as Status
from .files.dark import load_dark as load_dark
from .files.dark import save_dark as save_dark
from .files.model import load_model as load_model
from .files.model import save_model as save_model
from .imaging.dark import Dark as Dark
from .imaging.median_dark import make_dark as make_dark
from .methods.common.interface import Model as Model
from .methods.common.settings import TrainSettings as TrainSettings
from .plugin.detector import FemtoPixarDetector as FemtoPixarDetector
from .plugin.events import EventAnalyzer as EventAnalyzer
from .plugin.frames import FrameAnalyzer as FrameAnalyzer
from .plugin.lasing_on import LasingOnCharacterization as LasingOnCharacterization
from .simulation.beam import Beamline as Beamline
from .simulation.beam import simulate as simulate
from .simulation.beam import simulate_dark as simulate_dark
from .views.notebook.result import Result as Result
from .views.notebook.result import load as load

__version__: str
