tape_library(tape_vm */*.cpp)
target_link_libraries(tape_vm PUBLIC tape_ops Threads::Threads)
