"""Random ONNX graphs, moved to random opsets and compared with themselves in onnxruntime."""
