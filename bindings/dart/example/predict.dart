// dart predict.dart MLP.tape CHECKPOINT: classifies an image whose row 3 is bright.
import 'dart:io';
import 'dart:typed_data';

import 'package:tape/tape.dart';

void main(List<String> arguments) {
  final engine = Engine('auto');
  final program = engine.load(File(arguments[0]).readAsBytesSync(), weights: arguments[1]);
  engine['images'] = Tensor(Uint8List(28 * 28)..fillRange(3 * 28, 4 * 28, 255), shape: [1, 28, 28]);
  program.run('predict');
  print('label ${engine['label'].values.single}');
  engine.dispose();
}
