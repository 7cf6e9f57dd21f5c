// Each file of vector loops fills in its own entries of the table.
#pragma once

#include "ops/cpu/loops/vector_loops.h"
#include "ops/cpu/loops/vectors.h"

namespace tape::cpu::TAPE_SET {

void add_integer_loops(VectorLoops& loops);
void add_product_loops(VectorLoops& loops);
void add_quantized_loops(VectorLoops& loops);
void add_softmax_loops(VectorLoops& loops);
void add_window_loops(VectorLoops& loops);

}  // namespace tape::cpu::TAPE_SET
