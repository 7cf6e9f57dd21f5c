# Eigen's own check takes a request for 3.4 to rule out 5.
find_package(Eigen3 REQUIRED GLOBAL NO_MODULE)
if(Eigen3_VERSION VERSION_LESS 3.4)
  message(FATAL_ERROR "Tape needs Eigen 3.4 or later, and ${Eigen3_DIR} has ${Eigen3_VERSION}.")
endif()

tape_library(tape_ops *.cpp codegen/*.cpp collectives/*.cpp definitions/*.cpp definitions/composites/*.cpp
             definitions/composites/layers/*.cpp)
tape_catalog(tape_ops definitions/composites op_definitions)
target_link_libraries(tape_ops PUBLIC tape_schema PRIVATE ${CMAKE_DL_LIBS})

add_subdirectory(cpu)
tape_library(tape_devices selection/*.cpp)
target_link_libraries(tape_devices PUBLIC tape_ops PRIVATE tape_cpu)

if(TAPE_CUDA)
  include(${PROJECT_SOURCE_DIR}/cmake/cuda.cmake)
endif()
if(TAPE_CUDA AND TAPE_CUDA_INCLUDE_DIR)
  add_subdirectory(cuda)
  target_link_libraries(tape_devices PRIVATE tape_cuda)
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
