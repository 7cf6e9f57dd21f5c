/// Runs tapes against named tensors. libtape.so.1 must be on the library path.
library;

export 'src/engine.dart' show Engine, Program;
export 'src/native.dart' show TapeException, TapeStatus;
export 'src/tensor.dart' show DType, Tensor, TensorType;
