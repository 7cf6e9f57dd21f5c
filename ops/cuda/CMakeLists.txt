tape_library(tape_cuda
  blas.cpp cuda_device.cpp cuda_dialect.cpp cuda_executable.cpp driver.cpp kernel_compiler.cpp
  kernel_launcher.cpp library_epilogue.cpp random.cpp toolkit.cpp user_module.cpp)
tape_embed(tape_cuda prelude.cuh)
cmake_path(GET TAPE_CUDA_INCLUDE_DIR PARENT_PATH toolkit)
target_include_directories(tape_cuda SYSTEM PRIVATE ${TAPE_CUDA_INCLUDE_DIR})
target_compile_definitions(tape_cuda PRIVATE TAPE_CUDA_ROOT="${toolkit}" INTERFACE TAPE_HAS_CUDA)
target_link_libraries(tape_cuda PUBLIC tape_ops PRIVATE Threads::Threads)
