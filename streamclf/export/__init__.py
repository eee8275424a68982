"""Turns a fitted classifier into one ONNX graph, from raw columns to decisions."""
