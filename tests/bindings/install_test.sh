#!/usr/bin/env bash
# install_test.sh SOURCE BUILD: installs Tape, moves the tree, and runs the MLP from each host program.
set -euo pipefail
source=$1 build=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

cmake --install "$build" --prefix first >/dev/null
mv first moved
cp -r "$source/bindings/examples" .
lib=$(dirname "$(find "$work/moved" -name libtape.so)")

for library in "$lib"/libtape{,_compiler}.so; do
  if nm -D --defined-only "$library" | grep -v ' T tape_'; then exit 1; fi
  if ldd "$library" | grep -E 'libcu|libnv'; then exit 1; fi
done
strip -o stripped.so "$lib/libtape.so"
(($(stat -c %s stripped.so) < 5000000))

moved/bin/tape compile moved/share/tape/models/mlp.tl -o mlp.tape
# One image like the examples', of class 7.
awk 'BEGIN { for (i = 0; i < 784; i++) printf "%d%s", (int(i / 28) == 3) * 255, (i < 783 ? "," : "\n") }' >images.csv
echo 7 >labels.csv
moved/bin/tape train mlp.tape -i images.csv -i labels.csv --batch 1 --epochs 30 --checkpoint mlp.safetensors &>/dev/null
predicts() { [[ $("$@" mlp.tape mlp.safetensors) == "label 7" ]] || { echo "failed: $*"; exit 1; }; }

cmake -S examples -B out -G Ninja -DCMAKE_PREFIX_PATH="$work/moved" >/dev/null
cmake --build out >/dev/null
predicts out/predict_c
predicts out/predict_cpp
read -ra flags < <(PKG_CONFIG_PATH=$lib/pkgconfig pkg-config --cflags --libs tape)
cc -std=c99 -pedantic -Wall -Werror examples/predict.c "${flags[@]}" -o plain
LD_LIBRARY_PATH=$lib predicts ./plain

if [[ -n ${TAPE_DART:-} ]]; then
  cp -r "$source/bindings/dart" .
  "$TAPE_DART" pub get --offline --directory dart >/dev/null
  moved/bin/tape compile dart/test/scale.tl -o scale.tape
  LD_LIBRARY_PATH=$lib "$TAPE_DART" dart/test/tape_test.dart scale.tape
  LD_LIBRARY_PATH=$lib predicts "$TAPE_DART" dart/example/predict.dart
fi
if [[ -n ${TAPE_PYTHON:-} ]]; then predicts "$TAPE_PYTHON" examples/predict.py; fi
