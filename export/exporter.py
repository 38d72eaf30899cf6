"""Export, start to finish: trace, convert, compare with PyTorch, and only then publish."""

import logging
from pathlib import Path

import numpy as np
import onnx

from export.calibration import published_ranges
from export.contract import graph_metadata
from export.engines.onnx_runtime import OnnxRuntimeEngine
from export.folder import GRAPHS, PROBE, Form, foreign_files, write_manifest
from export.fp16 import to_fp16
from export.graph import Served, trace
from export.int8 import to_int8
from export.probe import EXACT, REDUCED, Probe, mismatch, probe_pixels
from model.card import ModelCard
from model.errors import UserError
from model.storage import staged
from model.weights.checkpoint import load_checkpoint
from model.weights.source import Source

log = logging.getLogger(__name__)


def export(source: Source, output: Path) -> None:
    if output.is_file() or any(foreign_files(output)):
        raise UserError(f"{output} holds other files than an export. Choose a new or empty folder.")
    checkpoint = load_checkpoint(source)
    with staged(output) as folder:
        folder.mkdir()
        log.info("Tracing the network")
        fp32 = trace(checkpoint.network)
        onnx.helper.set_model_props(fp32, graph_metadata(checkpoint.card))
        cases = _record_cases(Served(checkpoint.network), checkpoint.card)
        cases[0].save(folder / PROBE)

        _write_checked(folder, "fp32", fp32, cases)
        _write_checked(folder, "fp16", to_fp16(fp32), cases)
        if ranges := published_ranges(source):
            _write_checked(folder, "int8", to_int8(fp32, ranges), cases)
        else:
            log.warning("int8 is left out: this model comes with no photos to calibrate it on.")
        write_manifest(folder, checkpoint.card)
    log.info("Exported to %s", output)


def _record_cases(reference: Served, card: ModelCard) -> list[Probe]:
    """PyTorch's results: for the probe first, then for a batch of a size that is no canvas."""
    width, height = card.canvases_wh[0]
    odd_hwc = probe_pixels((width // 2 + 37, height // 2 + 5))
    batches_nhwc = [
        probe_pixels((width, height))[None],
        np.stack([odd_hwc, odd_hwc[::-1], odd_hwc[:, ::-1]]),
    ]
    return [Probe(images_nhwc, reference.run(images_nhwc)) for images_nhwc in batches_nhwc]


def _write_checked(folder: Path, form: Form, model: onnx.ModelProto, cases: list[Probe]) -> None:
    log.info("Comparing the %s model with PyTorch", form)
    path = folder / GRAPHS[form]
    onnx.save(model, path)
    engine = OnnxRuntimeEngine(path, "cpu", form)
    for case in cases:
        if fault := mismatch(
            engine.run(case.images_nhwc), case.expected, EXACT if form == "fp32" else REDUCED
        ):
            if form == "fp32":
                raise UserError(
                    f"The export failed: the ONNX model does not match PyTorch: {fault}."
                )
            log.warning("%s is left out, as it does not match PyTorch: %s.", form, fault)
            path.unlink()
            return
