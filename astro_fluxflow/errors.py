"""The exceptions that the package raises on purpose."""


class FluxFlowError(Exception):
    """Base class of every error that names a cause and a remedy."""


class InputError(FluxFlowError, ValueError):
    """An input file, array or setting cannot be used."""


class OutputError(FluxFlowError, OSError):
    """An output cannot be written."""


class OutputExistsError(OutputError, FileExistsError):
    """An output would replace an existing file."""


class DeviceError(FluxFlowError, RuntimeError):
    """The requested device cannot run the network."""
