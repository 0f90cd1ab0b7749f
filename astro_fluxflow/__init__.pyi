from .batch.download import download as download
from .batch.jobs import Outcome as Outcome
from .batch.photometry import measure_many as measure_many
from .batch.superres import superresolve_many as superresolve_many
from .cautions import FluxFlowWarning as FluxFlowWarning
from .errors import DeviceError as DeviceError
from .errors import FluxFlowError as FluxFlowError
from .errors import InputError as InputError
from .errors import OutputError as OutputError
from .errors import OutputExistsError as OutputExistsError
from .errors import UsageError as UsageError
from .evaluation.completeness import injection_summary as injection_summary
from .evaluation.completeness import plot_injection as plot_injection
from .evaluation.injection import inject as inject
from .evaluation.metrics import evaluate as evaluate
from .evaluation.residuals import compare as compare
from .io.images.coadd import Coadd as Coadd
from .io.images.reader import read_coadd as read_coadd
from .io.output.bands import Flag as Flag
from .io.output.result import Result as Result
from .io.tables.ds9 import write_regions as write_regions
from .io.tables.writer import write_table as write_table
from .photometry.catalog import measure as measure
from .photometry.flags import SourceFlag as SourceFlag
from .superres.pipeline import superresolve as superresolve

__version__: str
