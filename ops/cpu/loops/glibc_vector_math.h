// Vector forms of the functions that Eigen lacks, or has only slowly, from glibc's libmvec. That has them
// for AVX2 from version 2.35, within 4 ulp.
#pragma once

#include <cmath>

#include "ops/cpu/loops/tile_math.h"
#include "ops/cpu/loops/vectors.h"

namespace tape::cpu::TAPE_SET {

/// A TileMath::Map from a function of vectors.
template <auto Function, int... Arguments>
void map_vectors(void* out, const void* const* arguments, Index count) {
  for (Index lane = 0; lane < count; lane += kLanes) {
    store(static_cast<float*>(out) + lane,
          Function(load(static_cast<const float*>(arguments[Arguments]) + lane)...));
  }
}

#if defined(__AVX2__) && defined(__GLIBC__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 235

// clang-format off
#define TAPE_GLIBC_FUNCTIONS(X)                                                          \
  X(Sin, sinf) X(Cos, cosf) X(Tan, tanf) X(Asin, asinf) X(Acos, acosf) X(Atan, atanf)    \
  X(Sinh, sinhf) X(Cosh, coshf) X(Asinh, asinhf) X(Acosh, acoshf) X(Atanh, atanhf)       \
  X(Expm1, expm1f) X(Log1p, log1pf) X(Log, logf)
// clang-format on

// The names are those of the x86-64 vector function ABI.
#define TAPE_DECLARE(opcode, name) extern "C" Floats tape_vector_##name(Floats) asm("_ZGVdN8v_" #name);
TAPE_GLIBC_FUNCTIONS(TAPE_DECLARE)
extern "C" Floats tape_vector_atan2f(Floats, Floats) asm("_ZGVdN8vv_atan2f");

inline TileMath::Map glibc_function(Opcode opcode) {
#define TAPE_GLIBC_CASE(opcode, name) \
  case Opcode::opcode: return map_vectors<tape_vector_##name, 0>;
  switch (opcode) {
    TAPE_GLIBC_FUNCTIONS(TAPE_GLIBC_CASE)
    case Opcode::Atan2: return map_vectors<tape_vector_atan2f, 0, 1>;
    default: return nullptr;
  }
}

#else

inline TileMath::Map glibc_function(Opcode /*opcode*/) { return nullptr; }

#endif

}  // namespace tape::cpu::TAPE_SET
