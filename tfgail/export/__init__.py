"""SavedModel, TFLite and ONNX exports, and what plays them: the runner and the server."""
