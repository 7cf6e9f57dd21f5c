import 'dart:typed_data';

/// The element types, in the C API's order.
enum DType { f64, f32, f16, bf16, i8, i16, i32, i64, u8, u16, u32, u64, boolean }

typedef TensorType = ({DType dtype, List<int> shape});

/// A dense, row-major tensor in host memory.
final class Tensor {
  /// The type follows from that of the list, and with no [shape] it is a vector. Dart has no list of f16, bf16 or
  /// booleans, so for those give their bits and a [dtype].
  Tensor(TypedData data, {List<int>? shape, DType? dtype})
      : dtype = dtype ?? _typeOf(data),
        shape = List.unmodifiable(shape ?? [data.lengthInBytes ~/ data.elementSizeInBytes]),
        bytes = Uint8List.fromList(Uint8List.sublistView(data));

  final DType dtype;
  final List<int> shape;
  final Uint8List bytes;

  /// The elements, as a typed list over [bytes]. For f16 and bf16 they are the bits.
  List<num> get values => switch (dtype) {
        DType.f64 => bytes.buffer.asFloat64List(),
        DType.f32 => bytes.buffer.asFloat32List(),
        DType.i8 => bytes.buffer.asInt8List(),
        DType.i16 => bytes.buffer.asInt16List(),
        DType.i32 => bytes.buffer.asInt32List(),
        DType.i64 => bytes.buffer.asInt64List(),
        DType.u8 || DType.boolean => bytes,
        DType.u16 || DType.f16 || DType.bf16 => bytes.buffer.asUint16List(),
        DType.u32 => bytes.buffer.asUint32List(),
        DType.u64 => bytes.buffer.asUint64List(),
      };

  static DType _typeOf(TypedData data) => switch (data) {
        Float64List() => DType.f64,
        Float32List() => DType.f32,
        Int8List() => DType.i8,
        Int16List() => DType.i16,
        Int32List() => DType.i32,
        Int64List() => DType.i64,
        Uint8List() || Uint8ClampedList() => DType.u8,
        Uint16List() => DType.u16,
        Uint32List() => DType.u32,
        Uint64List() => DType.u64,
        _ => throw ArgumentError('A ${data.runtimeType} needs a dtype'),
      };
}
