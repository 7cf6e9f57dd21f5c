// The part of tape/tape.h that the package calls, and the memory for its arguments.
import 'dart:convert';
import 'dart:ffi';
import 'dart:typed_data';

/// The C API's statuses, in its order.
enum TapeStatus {
  ok,
  badInput,
  badSource,
  badTape,
  fault,
  cancelled,
  outOfMemory,
  deviceError,
  internalError,
  badHandle,
  timedOut
}

/// A call failed. The engine is still usable.
final class TapeException implements Exception {
  TapeException(this.status, this.message);

  final TapeStatus status;
  final String message;

  @override
  String toString() => 'TapeException: $message';
}

typedef Text = Pointer<Uint8>;
typedef Reporter = Void Function(Pointer, Text);

final class EngineOptions extends Struct {
  @Size()
  external int structSize;
  @Uint64()
  external int seed;
  @Int64()
  external int memoryLimit;
  @Int32()
  external int threads;
  @Int32()
  external int tf32;
  @Int32()
  external int disableGraphs;
  external Pointer<NativeFunction<Reporter>> trace;
  external Pointer traceContext;
}

final class TensorInfo extends Struct {
  external Text name;
  @Int32()
  external int dtype;
  @Size()
  external int rank;
  external Pointer<Int64> shape;
  external Pointer dimensions;
  @Int64()
  external int bytes;
}

final _library = DynamicLibrary.open('libtape.so.1');
final _process = DynamicLibrary.process();
final _calloc = _process.lookupFunction<Pointer Function(Size, Size), Pointer Function(int, int)>('calloc');
final _free = _process.lookupFunction<Void Function(Pointer), void Function(Pointer)>('free');
final _lastError = _library.lookupFunction<Text Function(), Text Function()>('tape_last_error');

typedef _Native1 = Int32 Function(Pointer);
typedef _Native2 = Int32 Function(Pointer, Pointer);
typedef _Native3 = Int32 Function(Pointer, Pointer, Pointer);
typedef _Call1 = int Function(Pointer);
typedef _Call2 = int Function(Pointer, Pointer);
typedef _Call3 = int Function(Pointer, Pointer, Pointer);
typedef _NativeFill = Int32 Function(Pointer, Text, Double, Double, Uint64);
typedef Fill = int Function(Pointer, Text, double, double, int);

final engineCreate = _library.lookupFunction<_Native3, _Call3>('tape_engine_create');
final engineDescribe = _library.lookupFunction<_Native2, _Call2>('tape_engine_describe');
final engineSetPrinter = _library.lookupFunction<_Native3, _Call3>('tape_engine_set_printer');
final engineDispose = _library.lookupFunction<_Native1, _Call1>('tape_engine_dispose');
final tensorCreate = _library.lookupFunction<
    Int32 Function(Pointer, Text, Int32, Size, Pointer, Pointer, Size),
    int Function(Pointer, Text, int, int, Pointer, Pointer, int)>('tape_tensor_create');
final tensorRead = _library.lookupFunction<Int32 Function(Pointer, Text, Int64, Pointer, Size, Uint32),
    int Function(Pointer, Text, int, Pointer, int, int)>('tape_tensor_read');
final tensorDescribe = _library.lookupFunction<_Native3, _Call3>('tape_tensor_describe');
final tensorList = _library.lookupFunction<_Native3, _Call3>('tape_tensor_list');
final tensorFree = _library.lookupFunction<_Native2, _Call2>('tape_tensor_free');
final tensorFillUniform = _library.lookupFunction<_NativeFill, Fill>('tape_tensor_fill_uniform');
final tensorFillNormal = _library.lookupFunction<_NativeFill, Fill>('tape_tensor_fill_normal');
final programLoad = _library.lookupFunction<Int32 Function(Pointer, Text, Text, Pointer),
    int Function(Pointer, Text, Text, Pointer)>('tape_program_load');
final programLoadBytes = _library.lookupFunction<Int32 Function(Pointer, Pointer, Size, Text, Pointer),
    int Function(Pointer, Pointer, int, Text, Pointer)>('tape_program_load_bytes');
final programRun = _library.lookupFunction<_Native2, _Call2>('tape_program_run');
final programDestroy = _library.lookupFunction<_Native1, _Call1>('tape_program_destroy');

String stringAt(Text text) {
  var length = 0;
  while (text[length] != 0) {
    length++;
  }
  return utf8.decode(text.asTypedList(length), allowMalformed: true);
}

void check(int status) {
  if (status != 0) {
    throw TapeException(
        TapeStatus.values.elementAtOrNull(status) ?? TapeStatus.internalError, stringAt(_lastError()));
  }
}

/// Zeroed native memory that lasts until [use] returns.
final class Scratch implements Allocator {
  Scratch._();

  static T use<T>(T Function(Scratch memory) work) {
    final memory = Scratch._();
    try {
      return work(memory);
    } finally {
      memory._blocks.forEach(_free);
    }
  }

  final _blocks = <Pointer>[];

  @override
  Pointer<T> allocate<T extends NativeType>(int byteCount, {int? alignment}) {
    // The further byte ends a string.
    final block = _calloc(byteCount + 1, 1);
    if (block == nullptr) throw OutOfMemoryError();
    _blocks.add(block);
    return block.cast();
  }

  @override
  void free(Pointer pointer) {}

  Pointer<Uint8> copyOf(Uint8List bytes) =>
      allocate<Uint8>(bytes.length)..asTypedList(bytes.length).setAll(0, bytes);

  Text text(String? value) {
    if (value == null) return nullptr;
    if (value.contains('\x00')) throw ArgumentError.value(value, null, 'A name or path cannot hold a NUL');
    return copyOf(utf8.encode(value));
  }
}
