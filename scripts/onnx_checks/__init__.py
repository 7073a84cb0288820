"""The parts of `check_onnx.py`. Each check prints what it found, and yields its faults."""
