tape_library(tape_cuda *.cpp */*.cpp kernels/*/*.cpp EXCEPT libraries/cudnn_graph.cpp)
tape_embed(tape_cuda GZIP */*.cuh kernels/*/*.cuh)
# Editing a kernel then rebuilds only this small file.
set_source_files_properties(runtime/device_source.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(tape_cuda SYSTEM PRIVATE ${TAPE_CUDA_INCLUDE_DIR})
target_compile_definitions(tape_cuda PRIVATE TAPE_CUDA_ROOT="${cuda_root}" INTERFACE TAPE_HAS_CUDA)
target_link_libraries(tape_cuda PUBLIC tape_ops PRIVATE Threads::Threads)

find_path(TAPE_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${TAPE_CUDA_INCLUDE_DIR} NO_CACHE)
find_path(TAPE_CUDNN_FRONTEND_DIR cudnn_frontend_shim.h
  HINTS ${PROJECT_SOURCE_DIR}/build/cudnn-frontend PATH_SUFFIXES include)
if(TAPE_CUDNN_INCLUDE_DIR AND TAPE_CUDNN_FRONTEND_DIR)
  target_sources(tape_cuda PRIVATE libraries/cudnn_graph.cpp)
  target_include_directories(tape_cuda SYSTEM PRIVATE ${TAPE_CUDNN_INCLUDE_DIR} ${TAPE_CUDNN_FRONTEND_DIR})
  target_compile_definitions(tape_cuda PRIVATE TAPE_HAS_CUDNN)
  set_source_files_properties(libraries/cudnn_graph.cpp PROPERTIES COMPILE_OPTIONS -Os
    COMPILE_DEFINITIONS "NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING;CUDNN_FRONTEND_SKIP_JSON_LIB;NV_CUDNN_FRONTEND_DISABLE_LOGGING")
else()
  message(NOTICE "Building without cuDNN: its version 9 headers, or those of its front end, were not found.")
endif()
