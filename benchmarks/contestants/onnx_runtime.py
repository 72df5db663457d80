"""ONNX Runtime with all graph optimisations, in float32: on a CPU it has no bfloat16 kernels."""

import os
from pathlib import Path

import numpy as np
import onnxruntime

from contestants import Job, Run


def export(job: Job, folder: Path) -> None:
    # Imported here, so that PyTorch's memory is not counted against ONNX Runtime.
    import torch

    from contestants.pytorch import load

    model, images, _ = load(job, folder)
    model = model.eval().to("cpu", memory_format=torch.contiguous_format)
    torch.onnx.export(model, (images.cpu().contiguous(),), folder / "model.onnx", verbose=False)


def runs_on(platform: str) -> bool:
    return platform == "cpu" or "CUDAExecutionProvider" in onnxruntime.get_available_providers()


def fetch(output: np.ndarray) -> np.ndarray:
    return output


def peak_device_bytes() -> None:
    return None


def prepare(job: Job, folder: Path, variant: str) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    # Its threads would otherwise keep spinning through the next contestant's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers = [
        name
        for name in ("CUDAExecutionProvider", "CPUExecutionProvider")
        if name in onnxruntime.get_available_providers()
    ]
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers)
    inputs = {
        "images": np.ascontiguousarray(
            np.load(folder / "batch.npz")["images"].transpose(0, 3, 1, 2)
        )
    }
    return lambda: session.run(None, inputs)[0]
