# What the OpenCL and WebGPU back ends must do beyond the tables that every back end runs.
target_sources(tape_tests PRIVATE arithmetic_test.cpp limits_test.cpp)
target_sources(tape_api_tests PRIVATE user_kernels_test.cpp)
