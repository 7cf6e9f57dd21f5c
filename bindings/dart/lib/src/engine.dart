import 'dart:ffi';
import 'dart:typed_data';

import 'native.dart';
import 'tensor.dart';

/// A device and its named tensors. A tape's inputs, outputs, weights and state are the tensors of those names.
/// Calls block, so give a long run an isolate of its own. Call [dispose] when done.
final class Engine {
  /// [device] is `auto`, `cpu`, `cuda[:N]`, `opencl[:N]` or `webgpu[:N]`. [trace] is given a line for each call to
  /// the library and to the device, and [printer] each line that a program prints.
  Engine(String device,
      {int seed = 0,
      int threads = 0,
      int memoryLimit = 0,
      void Function(String line)? trace,
      void Function(String line)? printer}) {
    try {
      Scratch.use((memory) {
        final options = memory<EngineOptions>();
        options.ref
          ..structSize = sizeOf<EngineOptions>()
          ..seed = seed
          ..threads = threads
          ..memoryLimit = memoryLimit
          ..trace = _reporterFor(trace);
        final handle = memory<Pointer>();
        check(engineCreate(memory.text(device), options, handle));
        _handle = handle.value;
        if (printer != null) check(engineSetPrinter(_handle, _reporterFor(printer), nullptr));
      });
    } catch (_) {
      dispose();
      rethrow;
    }
  }

  Pointer _handle = nullptr;
  final _callbacks = <NativeCallable<Reporter>>[];

  /// The device that was opened, such as `cuda:0`.
  String get device => Scratch.use((memory) {
        // The engine's description starts with the device's, and that starts with its id.
        final info = memory<Pointer<Pointer<Text>>>();
        check(engineDescribe(_handle, info));
        return stringAt(info.value.value.value);
      });

  /// The type and shape of each tensor, by name.
  Map<String, TensorType> get tensors => Scratch.use((memory) {
        final list = memory<Pointer<Pointer<TensorInfo>>>(), count = memory<Size>();
        check(tensorList(_handle, list, count));
        return {
          for (var index = 0; index < count.value; index++)
            stringAt(list.value[index].ref.name): _typeOf(list.value[index].ref),
        };
      });

  /// Makes or replaces a tensor, with a copy of [tensor].
  void operator []=(String name, Tensor tensor) => _create(name, tensor.dtype, tensor.shape, tensor.bytes);

  /// Copies a tensor to the host.
  Tensor operator [](String name) => Scratch.use((memory) {
        final info = memory<Pointer<TensorInfo>>();
        check(tensorDescribe(_handle, memory.text(name), info));
        final (:dtype, :shape) = _typeOf(info.value.ref);
        final size = info.value.ref.bytes, data = memory<Uint8>(size);
        check(tensorRead(_handle, memory.text(name), 0, data, size, 0));
        return Tensor(data.asTypedList(size), shape: shape, dtype: dtype);
      });

  void free(String name) => Scratch.use((memory) => check(tensorFree(_handle, memory.text(name))));

  /// Makes or replaces a tensor, with uniform draws. A seed gives the same ones on every device.
  void uniform(String name, List<int> shape,
          {double low = 0, double high = 1, int seed = 0, DType dtype = DType.f32}) =>
      _fill(tensorFillUniform, name, dtype, shape, low, high, seed);

  /// The same, with normal draws.
  void normal(String name, List<int> shape,
          {double mean = 0, double deviation = 1, int seed = 0, DType dtype = DType.f32}) =>
      _fill(tensorFillNormal, name, dtype, shape, mean, deviation, seed);

  /// Loads a tape from its bytes, which are not needed afterwards. [weights] is a safetensors file or a model folder.
  Program load(Uint8List tape, {String? weights}) => _load((memory, handle) =>
      programLoadBytes(_handle, memory.copyOf(tape), tape.length, memory.text(weights), handle));

  /// Loads a tape from a file, without copying it into Dart's heap.
  Program loadFile(String path, {String? weights}) =>
      _load((memory, handle) => programLoad(_handle, memory.text(path), memory.text(weights), handle));

  /// Frees the engine, its tensors and its programs. Any later use throws, but for a second [dispose].
  void dispose() {
    if (_handle != nullptr) check(engineDispose(_handle));
    _handle = nullptr;
    for (final callback in _callbacks) {
      callback.close();
    }
    _callbacks.clear();
  }

  Pointer<NativeFunction<Reporter>> _reporterFor(void Function(String line)? report) {
    if (report == null) return nullptr;
    _callbacks.add(NativeCallable<Reporter>.isolateLocal((Pointer _, Text line) => report(stringAt(line)))
      ..keepIsolateAlive = false);
    return _callbacks.last.nativeFunction;
  }

  static TensorType _typeOf(TensorInfo info) => (
        dtype: DType.values[info.dtype],
        shape: [for (var axis = 0; axis < info.rank; axis++) info.shape[axis]]
      );

  /// With no [bytes], it holds zeros.
  void _create(String name, DType dtype, List<int> shape, Uint8List? bytes) => Scratch.use((memory) {
        final sizes = memory<Int64>(shape.length)..asTypedList(shape.length).setAll(0, shape);
        check(tensorCreate(_handle, memory.text(name), dtype.index, shape.length, sizes,
            bytes == null ? nullptr : memory.copyOf(bytes), bytes?.length ?? 0));
      });

  void _fill(Fill fill, String name, DType dtype, List<int> shape, double first, double second, int seed) {
    if (dtype.index > DType.bf16.index) throw ArgumentError.value(dtype, 'dtype', 'Draws need a float type');
    _create(name, dtype, shape, null);
    Scratch.use((memory) => check(fill(_handle, memory.text(name), first, second, seed)));
  }

  Program _load(int Function(Scratch memory, Pointer<Pointer> handle) load) => Scratch.use((memory) {
        final handle = memory<Pointer>();
        check(load(memory, handle));
        return Program._(handle.value);
      });
}

/// A tape that is loaded on an engine.
final class Program {
  Program._(this._handle);

  final Pointer _handle;

  /// Runs a function on the engine's tensors, and waits. It may be left out if the tape has only one.
  void run([String? function]) => Scratch.use((memory) => check(programRun(_handle, memory.text(function))));

  /// Frees the program. Its tensors stay in the engine.
  void dispose() => check(programDestroy(_handle));
}
