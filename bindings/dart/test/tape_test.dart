// dart test/tape_test.dart SCALE.tape, where that is test/scale.tl compiled. It needs no other package.
import 'dart:io';
import 'dart:typed_data';

import 'package:tape/tape.dart';

void expect(Object? actual, Object? expected) {
  if ('$actual' != '$expected') throw StateError('expected $expected, found $actual');
}

void expectFailure(TapeStatus status, String cause, void Function() work) {
  try {
    work();
  } on TapeException catch (error) {
    expect(error.status, status);
    return expect(error.message.contains(cause) ? cause : error.message, cause);
  }
  throw StateError('expected a failure about $cause');
}

void tensorsComeBackAsTheyWent(Engine engine) {
  engine['größe'] = Tensor(Int16List.sublistView(Int16List.fromList([9, -1, 2, 3, 4]), 1), shape: [2, 2]);
  engine['scalar'] = Tensor(Float64List.fromList([0.1]), shape: []);
  engine['empty'] = Tensor(Uint8List(0), shape: [0, 3], dtype: DType.boolean);
  expect([engine['größe'].values, engine['scalar'].values, engine['empty'].shape],
      '[[-1, 2, 3, 4], [0.1], [0, 3]]');
  engine
    ..free('scalar')
    ..free('empty');
  expect(engine.tensors, {
    'größe': (dtype: DType.i16, shape: [2, 2])
  });
  expectFailure(TapeStatus.badInput, 'scalar', () => engine['scalar']);
  expectFailure(TapeStatus.badInput, 'bytes', () => engine['x'] = Tensor(Float32List(3), shape: [2, 2]));
}

void aSeedDecidesTheDraws(Engine engine) {
  List<num> drawn(int seed) => (engine..uniform('u', [1000], low: 2, high: 3, seed: seed))['u'].values;
  expect(drawn(1), drawn(1));
  expect(drawn(1).first == drawn(2).first, false);
  expect(drawn(1).every((value) => value >= 2 && value <= 3), true);
  engine.normal('n', [10000], mean: 5, deviation: 0.1, dtype: DType.f64);
  expect((engine['n'].values.fold(0.0, (sum, value) => sum + value) / 10000).toStringAsFixed(2), '5.00');
}

void aTapeRunsFromBytesAndReportsToItsHost(Uint8List tape) {
  final traced = <String>[], printed = <String>[];
  final engine = Engine('cpu', threads: 1, trace: traced.add, printer: printed.add);
  final program = engine.load(tape);
  engine['x'] = Tensor(Float32List.fromList([1, 2, 3, 4]), shape: [2, 2]);
  program.run();
  expect(engine['y'].values, [2.0, 6.0, 6.0, 12.0]);
  engine['factor'] = Tensor(Float32List.fromList([1, 0]));
  program.run('scale');
  expect(engine['y'].values, [1.0, 0.0, 3.0, 0.0]);
  expect(printed, ['total 10', 'total 10']);
  expect(traced.where((line) => line == 'tape_program_run').length, 2);

  engine['x'] = Tensor(Float32List.fromList([1, -2]), shape: [1, 2]);
  expectFailure(TapeStatus.fault, 'x must not be negative', program.run);
  expectFailure(TapeStatus.badTape, '', () => engine.load(Uint8List.sublistView(tape, 0, 40)));
  engine
    ..dispose()
    ..dispose();
  expectFailure(TapeStatus.badHandle, 'program', program.run);
  expectFailure(TapeStatus.badHandle, 'engine', () => engine.tensors);
}

void main(List<String> arguments) {
  final engine = Engine('cpu', threads: 1);
  expect(engine.device, 'cpu');
  expectFailure(TapeStatus.badInput, 'abacus', () => Engine('abacus', trace: print));
  tensorsComeBackAsTheyWent(engine);
  aSeedDecidesTheDraws(engine);
  engine.loadFile(arguments.single).dispose();
  expect(engine['factor'].values, [2.0, 3.0]);
  engine.dispose();
  aTapeRunsFromBytesAndReportsToItsHost(File(arguments.single).readAsBytesSync());
}
