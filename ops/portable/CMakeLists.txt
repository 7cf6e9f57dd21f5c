# What the OpenCL and WebGPU back ends share.
tape_library(tape_portable *.cpp)
target_link_libraries(tape_portable PUBLIC tape_ops)
