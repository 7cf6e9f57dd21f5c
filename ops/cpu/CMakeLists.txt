set(avx2_flags -mavx2 -mfma -mf16c)
# GCC 12 takes the undefined vectors of its own AVX-512 header for uninitialised ones.
set(avx512_flags ${avx2_flags} -mavx512f -mavx512dq -mavx512bw -mavx512vl -Wno-uninitialized
  $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

find_path(TAPE_HIGHWAY_INCLUDE_DIR hwy/contrib/sort/vqsort.h REQUIRED)
find_library(TAPE_HIGHWAY_SORT hwy_contrib REQUIRED)

tape_library(tape_cpu *.cpp routines/*.cpp)
target_include_directories(tape_cpu SYSTEM PRIVATE ${TAPE_HIGHWAY_INCLUDE_DIR})
target_compile_options(tape_cpu PRIVATE -O3)
target_link_libraries(tape_cpu PUBLIC tape_ops PRIVATE Threads::Threads ${TAPE_HIGHWAY_SORT})

# tape_instruction_set(NAME SET LANES PATTERN... [EXCEPT FILE...]) compiles inner loops in the namespace SET.
function(tape_instruction_set name set lanes)
  set(target tape_cpu_${set}_${name})
  add_library(${target} OBJECT)
  tape_sources(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE tape_ops Eigen3::Eigen)
  target_compile_options(${target} PRIVATE -O3 -Wno-ignored-attributes -fno-trapping-math ${${set}_flags})
  target_compile_definitions(${target} PRIVATE TAPE_SET=${set} TAPE_LANES=${lanes} Eigen=Eigen_${set} EIGEN_MPL2_ONLY)
  target_sources(tape_cpu PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

# Baseline code comes first in the archive, so the linker takes its copy of any shared inline function.
tape_instruction_set(tiles baseline 4 loops/tile_math.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  tape_instruction_set(tiles avx2 8 loops/tile_math.cpp)
  tape_instruction_set(vectors avx2 8 loops/*.cpp EXCEPT loops/tile_math.cpp)
  tape_instruction_set(vectors avx512 16 loops/*.cpp EXCEPT loops/tile_math.cpp)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  tape_instruction_set(vectors neon 4 loops/*.cpp EXCEPT loops/tile_math.cpp)
endif()
