"""The parts of `check_onnx.py`. Each check prints a summary, and yields its failures."""
