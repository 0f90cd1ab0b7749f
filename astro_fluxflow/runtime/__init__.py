"""ONNX Runtime sessions, devices, threads and model cards."""

import os

# ONNX Runtime reads this when it is imported; its own switch can come too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
