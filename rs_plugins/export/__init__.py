"""Tracing a network to ONNX, checking the result, and quantising it to int8."""
