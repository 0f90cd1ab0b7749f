"""Convert a network to float16, but for its last layer, whose logarithm of the flux needs more digits."""

from typing import TYPE_CHECKING

from ..errors import InputError
from ..warning_filters import ignoring

if TYPE_CHECKING:
    import onnx

#: A graph may mark with this name the casts that set the precision of its arithmetic.
WORKING_CAST = "WorkingCast"


def _narrow_casts(graph: "onnx.GraphProto", to: int) -> None:
    """Change the marked casts, and leave the types that follow from them to be inferred."""
    del graph.value_info[:]
    for node in graph.node:
        if node.name.startswith(WORKING_CAST):
            node.attribute[0].i = to
        for inner in (each.g for each in node.attribute if each.HasField("g")):
            _narrow_casts(inner, to)
            for value in (*inner.input, *inner.output):
                value.ClearField("type")


def _converted(proto: "onnx.ModelProto") -> "onnx.ModelProto":
    """Use ONNX Runtime's converter, which needs no marks but cannot follow branches."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    nodes = proto.graph.node
    last_layer = max((index for index, node in enumerate(nodes) if node.op_type == "Conv"), default=0)
    kept = [node.name for node in nodes[last_layer:]]
    with ignoring():  # It warns of each weight too small for float16.
        halved = OnnxModel(convert_float_to_float16(proto, keep_io_types=True, node_block_list=kept))
    # The converter rounds the output of every node that it keeps to float16, and widens it again.
    halved.remove_cascaded_cast_nodes()
    return halved.model


def to_float16(graph: bytes) -> bytes:
    """Convert the bytes of an ONNX file. Its input and output stay float32."""
    try:
        import onnx
    except ModuleNotFoundError as error:
        raise InputError("float16 needs the onnx package; install the [cuda] extra.") from error
    proto = onnx.load_from_string(graph)
    if WORKING_CAST.encode() not in graph:
        return _converted(proto).SerializeToString()
    _narrow_casts(proto.graph, onnx.TensorProto.FLOAT16)
    return proto.SerializeToString()
