#!/usr/bin/env python3
"""Writes the models that scripts/measure-engines times: export_networks.py FOLDER

They are torchvision's, with seeded weights, and Xenova's MiniLM, which is downloaded.
"""

import shutil
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download
from onnx_checks.networks import EXPORTED, export, seeded_model

NAMES = ("vgg16", "resnet18", "googlenet", "mobilenet_v2", "efficientnet_b0")

if __name__ == "__main__":
    (folder,) = map(Path, sys.argv[1:])
    for name in NAMES:
        side, options = EXPORTED.get(name, (224, {}))
        model = seeded_model(name, side, options)
        export(model, side, folder / f"{name}.onnx", dynamo=False, opset=17)
    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shutil.copy(minilm, folder / "minilm.onnx")
