"""Traces the network into an fp32 ONNX graph with free batch and image sizes."""

import copy
import logging
import warnings

import onnx
import torch
from torch import Tensor, nn

from export.contract import INPUT, OUTPUTS, Outputs
from model.images import Pixels
from model.network.backbone import ConvNorm
from model.network.decoding import decode_queries
from model.network.detr import Detr

OPSET = 18  # From 17, LayerNorm is one operator, which fp16 needs.
TRACED_SHAPE_NHWC = (2, 192, 256, 3)
# Every channel of the memory depends on all before it, so a few show damage, and are less to copy.
_FEATURES = 32


class Served(nn.Module):
    """The network as it is served: uint8 images in, decoded queries out."""

    def __init__(self, network: Detr) -> None:
        super().__init__()
        self.network = network

    def forward(self, images_nhwc: Tensor) -> tuple[Tensor, ...]:
        memory, position = self.network.encode(self.prepare(images_nhwc))
        logits, boxes_cxcywh, _ = self.network.heads(self.network.decode(memory, position)[-1])
        return *decode_queries(logits, boxes_cxcywh, self.network.config.label_rows), memory[
            ..., :_FEATURES
        ]

    def prepare(self, images_nhwc: Tensor) -> Tensor:
        return self.network.normalise(images_nhwc)

    @torch.inference_mode()
    def run(self, images_nhwc: Pixels) -> Outputs:
        return Outputs(*(output.numpy() for output in self(torch.tensor(images_nhwc))))


class _Folded(Served):
    """The same function, with the batch norms and the input's scale folded into convolutions."""

    @torch.no_grad()
    def __init__(self, network: Detr) -> None:
        super().__init__(copy.deepcopy(network))
        backbone = self.network.backbone
        for path, module in list(backbone.named_modules()):
            if isinstance(module, ConvNorm):
                module.conv.weight, module.conv.bias = map(nn.Parameter, module.weight_and_bias())
                backbone.set_submodule(path, module.conv)
        backbone.conv1.weight /= 255 * torch.tensor(network.config.std_rgb)[:, None, None]
        # The mean cannot be folded: the first convolution pads with zeros after it is subtracted.
        self.mean = nn.Buffer(255 * torch.tensor(network.config.mean_rgb)[None, :, None, None])

    def prepare(self, images_nhwc: Tensor) -> Tensor:
        return images_nhwc.permute(0, 3, 1, 2).float() - self.mean


def trace(network: Detr) -> onnx.ModelProto:
    for noisy in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Folded(network).eval(),
            (torch.zeros(TRACED_SHAPE_NHWC, dtype=torch.uint8),),
            input_names=[INPUT],
            output_names=OUTPUTS,
            dynamic_shapes=({0: "batch", 1: "height", 2: "width"},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    # The exporter's notes hold stack traces, with paths of the exporting machine.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    del graph.value_info[:]
    return model
