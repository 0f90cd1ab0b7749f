import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from astro_fluxflow.runtime.model import PACKAGED
from astro_fluxflow.runtime.precision import to_float16
from astro_fluxflow.training.network import UNet
from astro_fluxflow.training.unet_graph import UNetGraph

# An operator that CUDA lacks would send each tile back to the CPU.
CUDA_OPERATORS = {
    *("Abs", "Add", "Div", "Equal", "MatMul", "Mul", "Relu", "Sigmoid", "Sub", "Conv", "Resize"),
    *("Cast", "Concat", "Constant", "Expand", "Flatten", "Gather", "Pad", "Reshape", "Shape", "Slice"),
    *("Squeeze", "Transpose", "Unsqueeze", "If", "Scan"),
}


def network(joint):
    torch.manual_seed(0)
    return UNet(18, 9, (16, 8, 8), joint=joint).eval().requires_grad_(False)


def run(graph, features):
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    return session.run(None, {"features": features.numpy()})[0]


def graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


@pytest.mark.parametrize(("joint", "bands"), [(False, 2), (True, 1), (True, 2), (True, 5)])
def test_the_graph_computes_what_torch_does(joint, bands):
    module = network(joint)
    graph = UNetGraph(module).model().SerializeToString()
    features = torch.randn(bands, 18, 76, 84)
    expected = module(features).numpy()
    np.testing.assert_allclose(run(graph, features), expected, atol=1e-4)
    assert 1e-5 < abs(run(to_float16(graph), features) - expected).max() < 1e-2


def test_the_graph_is_standard_and_keeps_every_weight():
    module = network(joint=True)
    model = UNetGraph(module).model()
    onnx.checker.check_model(model, full_check=True)
    assert {node.op_type for graph in graphs(model.graph) for node in graph.node} <= CUDA_OPERATORS
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    np.testing.assert_equal(stored, {name: each.numpy() for name, each in module.state_dict().items()})


@pytest.mark.parametrize("path", sorted(PACKAGED.glob("*.onnx")), ids=lambda path: path.stem)
def test_float16_leaves_the_last_layer_whole(path):
    graph = to_float16(path.read_bytes())
    channels = onnx.load_from_string(graph).graph.input[0].type.tensor_type.shape.dim[1].dim_value
    answer = run(graph, torch.randn(2, channels, 96, 96))[..., 40:-40, 40:-40]
    further_digits = answer.view(np.uint32) % 2**13
    assert np.mean(further_digits == 0) < 0.01
