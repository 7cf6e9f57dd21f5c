find_package(Eigen3 3.4 REQUIRED GLOBAL)

tape_library(tape_ops
  composites.cpp dependencies.cpp disk_cache.cpp fallbacks.cpp kernel_analysis.cpp kernel_printer.cpp kernel_schedule.cpp
  monitored_device.cpp philox.cpp scalar_math.cpp shared_library.cpp signatures.cpp vector_product.cpp  weights.cpp)
target_link_libraries(tape_ops PUBLIC tape_schema PRIVATE ZLIB::ZLIB ${CMAKE_DL_LIBS})

add_subdirectory(cpu)
tape_library(tape_devices devices.cpp)
target_link_libraries(tape_devices PUBLIC tape_ops PRIVATE tape_cpu)

# The CUDA back end needs only headers, so the folders of NVIDIA's PyPI packages do as well as a toolkit.
find_path(TAPE_CUDA_INCLUDE_DIR cublasLt.h PATH_SUFFIXES include
  HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda /opt/cuda ${PROJECT_BINARY_DIR}/cuda/nvidia/cu13)
if(TAPE_CUDA AND TAPE_CUDA_INCLUDE_DIR)
  file(STRINGS ${TAPE_CUDA_INCLUDE_DIR}/cuda.h recent_cuda REGEX "^#define CUDA_VERSION +(120[4-9]|1[3-9]0[0-9])0")
endif()
if(recent_cuda)
  add_subdirectory(cuda)
  target_link_libraries(tape_devices PRIVATE tape_cuda)
elseif(TAPE_CUDA)
  message(NOTICE "Building without the CUDA back end: no CUDA Toolkit of version 12.4 or later was found.")
endif()
