"""ONNX Runtime sessions, devices, threads and model cards."""
