# A project of its own: cmake -S . -B build -DCMAKE_PREFIX_PATH=WHERE_TAPE_IS_INSTALLED
cmake_minimum_required(VERSION 3.25)
project(predict LANGUAGES C CXX)
find_package(tape REQUIRED)

add_executable(predict_c predict.c)
target_link_libraries(predict_c PRIVATE tape::tape)

add_executable(predict_cpp predict.cpp)
target_compile_features(predict_cpp PRIVATE cxx_std_20)
target_link_libraries(predict_cpp PRIVATE tape::tape)
