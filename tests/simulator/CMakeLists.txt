# One library stands in for all of NVIDIA's, under each of their names in build/simulator. It has no cuDNN function, so
# Tape goes without that.

get_directory_property(cuda_root DIRECTORY ${PROJECT_SOURCE_DIR}/ops DEFINITION cuda_root)
file(GLOB real_nvrtc ${cuda_root}/lib64/libnvrtc.so.?? ${cuda_root}/lib/libnvrtc.so.?? ${cuda_root}/*/lib/libnvrtc.so.??)
if(NOT real_nvrtc)
  return()
endif()
list(GET real_nvrtc 0 real_nvrtc)
string(REGEX MATCH "[0-9]+$" major ${real_nvrtc})

add_library(tape_simulator SHARED)
tape_sources(tape_simulator *.cpp)
set_target_properties(tape_simulator PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulator
  CXX_VISIBILITY_PRESET default)
target_compile_options(tape_simulator PRIVATE -frounding-math -fno-semantic-interposition)
target_compile_definitions(tape_simulator PRIVATE TAPE_REAL_NVRTC="${real_nvrtc}")
target_include_directories(tape_simulator SYSTEM PRIVATE ${TAPE_CUDA_INCLUDE_DIR})
target_link_libraries(tape_simulator PRIVATE tape_ops)

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/simulator)
foreach(name cuda.so.1 nvrtc.so.${major} cublasLt.so.${major} curand.so.10 cudnn.so.9)
  file(CREATE_LINK libtape_simulator.so ${PROJECT_BINARY_DIR}/simulator/lib${name} SYMBOLIC)
endforeach()
