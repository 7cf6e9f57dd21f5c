# Baseline code comes first in the archive, so the linker takes its copy of any shared inline function.
set(instruction_sets baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND instruction_sets avx2)
endif()
set(avx2_flags -mavx2 -mfma -mf16c)

tape_library(tape_cpu cpu_device.cpp kernel_routine.cpp matmul_routine.cpp thread_pool.cpp tile_program.cpp)
target_link_libraries(tape_cpu PUBLIC tape_ops PRIVATE Threads::Threads)

foreach(set ${instruction_sets})
  add_library(tape_cpu_${set} OBJECT tile_math.cpp)
  target_link_libraries(tape_cpu_${set} PRIVATE tape_ops Eigen3::Eigen)
  target_compile_options(tape_cpu_${set} PRIVATE -O3 -fno-trapping-math ${${set}_flags})
  target_compile_definitions(tape_cpu_${set} PRIVATE
    TAPE_MATH=${set}_math TAPE_MATH_NAME="${set}" Eigen=Eigen_${set} EIGEN_MPL2_ONLY EIGEN_DONT_PARALLELIZE)
  target_sources(tape_cpu PRIVATE $<TARGET_OBJECTS:tape_cpu_${set}>)
endforeach()
