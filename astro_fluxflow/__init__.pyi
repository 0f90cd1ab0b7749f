from .batch.images import superresolve_many as superresolve_many
from .batch.outcomes import Outcome as Outcome
from .batch.tables import measure_many as measure_many
from .errors import DeviceError as DeviceError
from .errors import FluxFlowError as FluxFlowError
from .errors import InputError as InputError
from .errors import OutputError as OutputError
from .errors import OutputExistsError as OutputExistsError
from .errors import UsageError as UsageError
from .io.coadd import Coadd as Coadd
from .io.ds9 import write_regions as write_regions
from .io.reader import read_coadd as read_coadd
from .io.record import Flag as Flag
from .io.result import Result as Result
from .io.tables import write_table as write_table
from .photometry.catalog import measure as measure
from .photometry.flags import SourceFlag as SourceFlag
from .photometry.metrics import evaluate as evaluate
from .photometry.residuals import compare as compare
from .superres.pipeline import superresolve as superresolve

__version__: str
