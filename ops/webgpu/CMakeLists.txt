tape_library(tape_webgpu *.cpp)
# The driver does the work, and libtape must stay small.
target_compile_options(tape_webgpu PRIVATE -Os)
tape_embed(tape_webgpu floats.wgsl integers.wgsl prelude.wgsl)
string(REGEX REPLACE "/include(/webgpu)?/?$" "" root ${TAPE_WEBGPU_INCLUDE_DIR})
target_include_directories(tape_webgpu SYSTEM PRIVATE ${TAPE_WEBGPU_INCLUDE_DIR})
target_compile_definitions(tape_webgpu PRIVATE TAPE_WEBGPU_ROOT="${root}" INTERFACE TAPE_HAS_WEBGPU)
# The API's structs are meant to be filled in by name, with zeros for the rest.
target_compile_options(tape_webgpu PRIVATE -Wno-missing-field-initializers)
target_link_libraries(tape_webgpu PUBLIC tape_ops PRIVATE tape_portable)
