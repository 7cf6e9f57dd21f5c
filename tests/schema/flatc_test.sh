#!/bin/sh
# flatc_test.sh TAPE FLATC SOURCE_FOLDER: tape.fbs alone is enough to read a tape that has weights, and
# it conforms to each frozen schema.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
printf 'w = param([1.0, 2.0])\nexport fn scale(x: f32[2]) -> y { y = x * w }\n' > f.tl
"$1" compile f.tl -o f.tape
"$2" --json --strict-json "$3/schema/tape.fbs" -- f.tape
grep -q '"name": "scale"' f.json
grep -q '"opcode": "Multiply"' f.json
for frozen in "$3"/tests/frozen/*/tape.fbs; do
  "$2" --conform "$frozen" "$3/schema/tape.fbs"
done
