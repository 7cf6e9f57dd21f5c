tape_library(tape_vm
  composite_validator.cpp engine.cpp fills.cpp kernel_validator.cpp memory_checker.cpp memory_planner.cpp prepared_function.cpp
  program.cpp recording.cpp size_checks.cpp symbols.cpp tensor_math.cpp tensor_store.cpp validator.cpp
  expansion.cpp host_collective.cpp ring.cpp ring_function.cpp thread_resident.cpp)
target_link_libraries(tape_vm PUBLIC tape_ops Threads::Threads)
