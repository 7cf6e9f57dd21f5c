// dart predict.dart MLP.tape CHECKPOINT: classifies an image whose row 3 is bright.
// libtape.so.1 must be on the library path. Nothing is freed, since the process ends at once.
import 'dart:convert';
import 'dart:ffi';
import 'dart:io';

final tape = DynamicLibrary.open('libtape.so.1');
final calloc = DynamicLibrary.process()
    .lookupFunction<Pointer Function(Size, Size), Pointer Function(int, int)>('calloc');
final lastError = tape.lookupFunction<Pointer<Uint8> Function(), Pointer<Uint8> Function()>('tape_last_error');
final createEngine = tape.lookupFunction<Int32 Function(Pointer, Pointer, Pointer),
    int Function(Pointer, Pointer, Pointer)>('tape_engine_create');
final dispose = tape.lookupFunction<Int32 Function(Pointer), int Function(Pointer)>('tape_engine_dispose');
final load = tape.lookupFunction<Int32 Function(Pointer, Pointer, Pointer, Pointer),
    int Function(Pointer, Pointer, Pointer, Pointer)>('tape_program_load');
final createTensor = tape.lookupFunction<Int32 Function(Pointer, Pointer, Int32, Size, Pointer, Pointer, Size),
    int Function(Pointer, Pointer, int, int, Pointer, Pointer, int)>('tape_tensor_create');
final run = tape.lookupFunction<Int32 Function(Pointer, Pointer), int Function(Pointer, Pointer)>('tape_program_run');
final read = tape.lookupFunction<Int32 Function(Pointer, Pointer, Int64, Pointer, Size, Uint32),
    int Function(Pointer, Pointer, int, Pointer, int, int)>('tape_tensor_read');
const tapeU8 = 8;

Pointer<Uint8> text(String value) {
  final bytes = utf8.encode(value);
  return calloc(bytes.length + 1, 1).cast<Uint8>()..asTypedList(bytes.length).setAll(0, bytes);
}

void check(int status) {
  if (status == 0) return;
  final message = lastError();
  stderr.writeln(utf8.decode([for (var at = 0; message[at] != 0; at++) message[at]], allowMalformed: true));
  exit(1);
}

void main(List<String> arguments) {
  final image = calloc(784, 1).cast<Uint8>()..asTypedList(784).fillRange(3 * 28, 4 * 28, 255);
  final shape = calloc(3, 8).cast<Int64>()..asTypedList(3).setAll(0, [1, 28, 28]);
  final engine = calloc(1, 8).cast<Pointer>(), program = calloc(1, 8).cast<Pointer>();
  final label = calloc(1, 8).cast<Int64>();

  check(createEngine(text('auto'), nullptr, engine));
  check(load(engine.value, text(arguments[0]), text(arguments[1]), program));
  check(createTensor(engine.value, text('images'), tapeU8, 3, shape, image, 784));
  check(run(program.value, text('predict')));
  check(read(engine.value, text('label'), 0, label, 8, 0));
  print('label ${label.value}');
  check(dispose(engine.value));
}
