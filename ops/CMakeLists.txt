find_package(Eigen3 3.4 REQUIRED GLOBAL)

tape_library(tape_ops *.cpp codegen/*.cpp collectives/*.cpp definitions/*.cpp definitions/composites/*.cpp)
tape_catalog(tape_ops definitions/composites op_definitions)
target_link_libraries(tape_ops PUBLIC tape_schema PRIVATE ${CMAKE_DL_LIBS})

add_subdirectory(cpu)
tape_library(tape_devices selection/*.cpp)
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

add_subdirectory(portable)

find_path(TAPE_OPENCL_INCLUDE_DIR CL/cl.h)
if(TAPE_OPENCL AND TAPE_OPENCL_INCLUDE_DIR)
  add_subdirectory(opencl)
  target_link_libraries(tape_devices PRIVATE tape_opencl)
elseif(TAPE_OPENCL)
  message(NOTICE "Building without the OpenCL back end: CL/cl.h was not found.")
endif()

find_path(TAPE_WEBGPU_INCLUDE_DIR wgpu.h PATH_SUFFIXES include include/webgpu webgpu
  HINTS ENV WGPU_NATIVE_ROOT ${PROJECT_SOURCE_DIR}/build/webgpu NO_CMAKE_FIND_ROOT_PATH)
if(TAPE_WEBGPU AND TAPE_WEBGPU_INCLUDE_DIR)
  add_subdirectory(webgpu)
  target_link_libraries(tape_devices PRIVATE tape_webgpu)
elseif(TAPE_WEBGPU)
  message(NOTICE "Building without the WebGPU back end: the headers of wgpu-native were not found.")
endif()
