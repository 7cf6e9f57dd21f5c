# What the OpenCL and WebGPU back ends share.
tape_library(tape_portable allocations.cpp draws.cpp portable_device.cpp prelude.cpp process_exit.cpp tiled_product.cpp)
target_link_libraries(tape_portable PUBLIC tape_ops)
