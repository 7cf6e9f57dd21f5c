tape_library(tape_compiler *.cpp */*.cpp frontends/tl/*.cpp frontends/tl/syntax/*.cpp)
tape_embed(tape_compiler library/*.tl)
target_link_libraries(tape_compiler PUBLIC tape_ops PRIVATE nlohmann_json::nlohmann_json)
add_subdirectory(frontends/onnx)
