from .core.errors import RetinaError as RetinaError
from .ganglion.data.recordings import Recording as Recording
from .ganglion.data.synth import synthesize as synthesize
from .ganglion.importing.binned import import_recording as import_recording
from .ganglion.importing.spikes import import_spikes as import_spikes
from .ganglion.inference.trained import TrainedModel as TrainedModel
from .prosthesis.data.pairs import generate_pairs as generate_pairs
from .prosthesis.fitting.fitted import PatientFit as PatientFit
from .prosthesis.fitting.made_up import generate_drawings as generate_drawings
from .prosthesis.inference.trained import TrainedEncoder as TrainedEncoder
from .prosthesis.patient.description import Patient as Patient
from .prosthesis.patient.limits import Limits as Limits
from .prosthesis.patient.simulator import Simulator as Simulator
from .prosthesis.patient.torch_simulator import TorchSimulator as TorchSimulator
from .studies.evaluation import acuity as acuity
from .studies.evaluation import evaluate as evaluate
from .studies.training import train as train

__version__: str
