#include "ops/cpu/loops/vector_parts.h"

#define TAPE_QUOTED(name) #name
#define TAPE_NAME_OF(set) TAPE_QUOTED(set)

namespace tape::cpu::TAPE_SET {

const VectorLoops& vector_loops() {
  static const VectorLoops kLoops = [] {
    VectorLoops loops{};
    loops.name = TAPE_NAME_OF(TAPE_SET);
    add_integer_loops(loops);
    add_product_loops(loops);
    add_quantized_loops(loops);
    add_softmax_loops(loops);
    add_window_loops(loops);
    return loops;
  }();
  return kLoops;
}

}  // namespace tape::cpu::TAPE_SET
