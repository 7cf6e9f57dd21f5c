# Finds the CUDA libraries that cuda_libraries.py chooses, unless TAPE_CUDA_ROOT names others. The back end needs only
# their headers, whose folders this leaves in TAPE_CUDA_INCLUDE_DIR. `cuda_root` is where a run looks for the libraries.

set(TAPE_CUDA_ROOT "" CACHE PATH "A CUDA Toolkit of version 12.4 or later, or the folder `nvidia` of NVIDIA's Python packages")
set(cuda_root ${TAPE_CUDA_ROOT})
if(NOT cuda_root)
  # A wheel's build has set Python_EXECUTABLE, and has the packages on that one's path.
  find_program(Python_EXECUTABLE python3)
  set(command locate)
  if(SKBUILD)
    set(command locate-for-wheel)
  endif()
  set(reason "it takes python3 to choose a toolkit; or name one with -DTAPE_CUDA_ROOT")
  if(Python_EXECUTABLE)
    execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/cuda_libraries.py ${command}
      OUTPUT_VARIABLE cuda_root ERROR_VARIABLE reason OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_STRIP_TRAILING_WHITESPACE)
  endif()
endif()

set(folders "")
if(cuda_root MATCHES "/nvidia/?$")
  file(GLOB folders ${cuda_root}/*/include)
  # pip removes a build's packages, and installs the wheel's own beside it.
  if(SKBUILD)
    set(cuda_root "")
  endif()
elseif(cuda_root)
  set(folders ${cuda_root}/include)
else()
  message(NOTICE "Building without the CUDA back end: ${reason}.")
  # `tape devices` gives the reason too. A definition cannot hold a semicolon.
  string(REGEX REPLACE "[\"\\\n]" " " reason "${reason}")
  string(REPLACE ";" "\\073" reason "${reason}")
  target_compile_definitions(tape_devices PRIVATE "TAPE_WITHOUT_CUDA=\"${reason}\"")
endif()
set(TAPE_CUDA_INCLUDE_DIR "${folders}" CACHE INTERNAL "")
