tape_library(tape_opencl *.cpp)
# The driver does the work, and libtape must stay small.
target_compile_options(tape_opencl PRIVATE -Os)
tape_embed(tape_opencl prelude.cl)
target_include_directories(tape_opencl SYSTEM PRIVATE ${TAPE_OPENCL_INCLUDE_DIR})
target_compile_definitions(tape_opencl PRIVATE CL_TARGET_OPENCL_VERSION=120 INTERFACE TAPE_HAS_OPENCL)
target_link_libraries(tape_opencl PUBLIC tape_ops PRIVATE tape_portable)
