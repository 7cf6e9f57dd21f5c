set(avx2_flags -mavx2 -mfma -mf16c)
# GCC 12 takes the undefined vectors of its own AVX-512 header for uninitialised ones.
set(avx512_flags ${avx2_flags} -mavx512f -mavx512dq -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

tape_library(tape_cpu cpu_device.cpp registry.cpp *_routine.cpp thread_pool.cpp tile_program.cpp)
target_link_libraries(tape_cpu PUBLIC tape_ops PRIVATE Threads::Threads)

function(tape_instruction_set set)
  add_library(tape_cpu_${set} OBJECT ${ARGN})
  set_target_properties(tape_cpu_${set} PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(tape_cpu_${set} PRIVATE tape_ops Eigen3::Eigen)
  target_compile_options(tape_cpu_${set} PRIVATE -O3 -Wno-ignored-attributes -fno-trapping-math ${${set}_flags})
  target_compile_definitions(tape_cpu_${set} PRIVATE
    TAPE_MATH=${set}_math TAPE_MATH_NAME="${set}" TAPE_MULTIPLY=${set}_multiply Eigen=Eigen_${set} EIGEN_MPL2_ONLY)
  target_sources(tape_cpu PRIVATE $<TARGET_OBJECTS:tape_cpu_${set}>)
endfunction()

# Baseline code comes first in the archive, so the linker takes its copy of any shared inline function.
tape_instruction_set(baseline panel_product.cpp tile_math.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  tape_instruction_set(avx2 panel_product.cpp tile_math.cpp)
  tape_instruction_set(avx512 panel_product.cpp)
endif()
