tape_library(tape_cuda
  blas.cpp control_graph.cpp cuda_device.cpp cuda_dialect.cpp cuda_executable.cpp cudnn.cpp driver.cpp kernel_compiler.cpp
  kernel_launcher.cpp library_epilogue.cpp random.cpp toolkit.cpp user_module.cpp part_launcher.cpp step_list.cpp step_plan.cpp
  attention.cpp large_product.cpp matrix_vector.cpp part.cpp tiled_product.cpp tiling.cpp nccl.cpp resident.cpp ring_source.cpp)
tape_embed(tape_cuda
  attention.cuh condition.cuh decode_attention.cuh lengths.cuh matrix_vector.cuh part.cuh prelude.cuh ring.cuh short_attention.cuh
  direct_product.cuh large_product.cuh tile_ending.cuh tile_loads.cuh tiled_product.cuh)
cmake_path(GET TAPE_CUDA_INCLUDE_DIR PARENT_PATH toolkit)
target_include_directories(tape_cuda SYSTEM PRIVATE ${TAPE_CUDA_INCLUDE_DIR})
target_compile_definitions(tape_cuda PRIVATE TAPE_CUDA_ROOT="${toolkit}" INTERFACE TAPE_HAS_CUDA)
target_link_libraries(tape_cuda PUBLIC tape_ops PRIVATE Threads::Threads)

find_path(TAPE_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${TAPE_CUDA_INCLUDE_DIR} ${PROJECT_BINARY_DIR}/cuda/nvidia/cudnn/include)
find_path(TAPE_CUDNN_FRONTEND_DIR cudnn_frontend_shim.h
  HINTS ${PROJECT_SOURCE_DIR}/build/cudnn-frontend PATH_SUFFIXES include)
if(TAPE_CUDNN_INCLUDE_DIR AND TAPE_CUDNN_FRONTEND_DIR)
  target_sources(tape_cuda PRIVATE cudnn_graph.cpp)
  target_include_directories(tape_cuda SYSTEM PRIVATE ${TAPE_CUDNN_INCLUDE_DIR} ${TAPE_CUDNN_FRONTEND_DIR})
  target_compile_definitions(tape_cuda PRIVATE TAPE_HAS_CUDNN)
  set_source_files_properties(cudnn_graph.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -Os
    COMPILE_DEFINITIONS "NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING;CUDNN_FRONTEND_SKIP_JSON_LIB;NV_CUDNN_FRONTEND_DISABLE_LOGGING")
else()
  message(NOTICE "Building without cuDNN: its version 9 headers, or those of its front end, were not found.")
endif()
