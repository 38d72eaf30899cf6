"""The int8 form, for CPUs: the convolutions in QDQ format.

The first convolution and the transformer stay in floating point, as quantising them costs accuracy.
"""

import copy

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

# A convolution's name -> the low and high of the activation that it produces.
Ranges = dict[str, tuple[float, float]]


def activations_to_quantise(graph: onnx.GraphProto) -> dict[str, str]:
    """Tensor names, by the name of the convolution behind each, which every trace has alike.

    These are the inputs of int8 convolutions, and the shortcuts, which lets an engine fuse
    convolution, addition and ReLU.
    """
    producers = {output: node for node in graph.node for output in node.output}

    def convolution_behind(tensor: str) -> str:
        node = producers[tensor]
        if node.op_type != "Conv":
            return convolution_behind(node.input[0])
        return str(node.input[1].removeprefix("network.").removesuffix(".weight"))

    tensors: dict[str, str] = {}
    for node in _int8_convolutions(graph):
        source = producers[node.input[0]]
        # Quantising before the pooling gives the same values for a quarter of the memory traffic.
        wanted = [source.input[0] if source.op_type == "MaxPool" else node.input[0]]
        if "downsample" in node.input[1]:
            wanted.append(node.output[0])
        tensors |= {convolution_behind(tensor): tensor for tensor in wanted}
    return tensors


def to_int8(fp32: onnx.ModelProto, ranges: Ranges) -> onnx.ModelProto:
    model = copy.deepcopy(fp32)
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    tensor_ranges = {
        tensor: ranges[name] for name, tensor in activations_to_quantise(graph).items()
    }
    weights = {node.input[1] for node in _int8_convolutions(graph)}

    def declare(prefix: str, **arrays: NDArray[np.generic]) -> list[str]:
        named = {f"{prefix}.{role}": array for role, array in arrays.items()}
        constants.update(
            {name: numpy_helper.from_array(array, name) for name, array in named.items()}
        )
        return list(named)

    nodes = []
    for node in graph.node:
        output = node.output[0]
        if node.op_type == "Conv" and (name := node.input[1]) in weights:
            values, scale = quantise_weight(numpy_helper.to_array(constants.pop(name)))
            inputs = declare(name, int8=values, scale=scale, zero=np.zeros(len(scale), np.int8))
            nodes.append(helper.make_node("DequantizeLinear", inputs, [name], axis=0))
        nodes.append(node)
        if node.op_type == "MaxPool":
            tensor_ranges[output] = tensor_ranges[node.input[0]]
        if output in tensor_ranges:
            low, high = tensor_ranges[output]
            step = max(high - low, 1e-6) / 255
            grid = declare(
                output,
                scale=np.array(step, np.float32),
                zero=np.array(round(-low / step), np.uint8),
            )
            node.output[0] = f"{output}.float"
            nodes.append(
                helper.make_node("QuantizeLinear", [node.output[0], *grid], [f"{output}.uint8"])
            )
            nodes.append(helper.make_node("DequantizeLinear", [f"{output}.uint8", *grid], [output]))
    model.graph.CopyFrom(
        helper.make_graph(nodes, graph.name, graph.input, graph.output, list(constants.values()))
    )
    return model


def quantise_weight(
    weight_oihw: NDArray[np.float32],
) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """int8 values and one scale per output channel, such that no CPU saturates.

    Without VNNI, x86 sums the products of two neighbouring input channels in 16 bits, so each such
    pair of weights must sum to 128 at most. That is far less than the bit lost with 7-bit weights.
    """
    pair_sums = weight_oihw[:, 0::2] + weight_oihw[:, 1::2]
    largest = np.abs(np.concatenate([weight_oihw, pair_sums], axis=1)).max(axis=(1, 2, 3))
    scale = (np.maximum(largest, 1e-10) / 127).astype(np.float32)
    return np.round(weight_oihw / scale[:, None, None, None]).astype(np.int8), scale


def _int8_convolutions(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for node in graph.node if node.op_type == "Conv"][1:]
