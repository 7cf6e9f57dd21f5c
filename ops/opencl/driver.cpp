#include "ops/opencl/driver.h"

namespace tape::opencl {
namespace {

std::string reason_for(cl_int status) {
  switch (status) {
#define TAPE_STATUS(name) \
  case name: return #name;
    TAPE_STATUS(CL_DEVICE_NOT_AVAILABLE)
    TAPE_STATUS(CL_COMPILER_NOT_AVAILABLE)
    TAPE_STATUS(CL_MEM_OBJECT_ALLOCATION_FAILURE)
    TAPE_STATUS(CL_OUT_OF_RESOURCES)
    TAPE_STATUS(CL_OUT_OF_HOST_MEMORY)
    TAPE_STATUS(CL_BUILD_PROGRAM_FAILURE)
    TAPE_STATUS(CL_INVALID_VALUE)
    TAPE_STATUS(CL_INVALID_COMMAND_QUEUE)
    TAPE_STATUS(CL_INVALID_MEM_OBJECT)
    TAPE_STATUS(CL_INVALID_BINARY)
    TAPE_STATUS(CL_INVALID_KERNEL_NAME)
    TAPE_STATUS(CL_INVALID_ARG_VALUE)
    TAPE_STATUS(CL_INVALID_ARG_SIZE)
    TAPE_STATUS(CL_INVALID_KERNEL_ARGS)
    TAPE_STATUS(CL_INVALID_WORK_GROUP_SIZE)
    TAPE_STATUS(CL_INVALID_WORK_ITEM_SIZE)
    TAPE_STATUS(CL_INVALID_GLOBAL_WORK_SIZE)
    TAPE_STATUS(CL_INVALID_BUFFER_SIZE)
#undef TAPE_STATUS
    default: return fmt::format("error {}", status);
  }
}

}  // namespace

SharedLibrary Driver::open_library() {
#if defined(__APPLE__)
  return {"OpenCL", "/System/Library/Frameworks/OpenCL.framework/OpenCL"};
#elif defined(__ANDROID__)
  return {"OpenCL", "libOpenCL.so"};
#else
  return {"OpenCL", "libOpenCL.so.1"};
#endif
}

const Driver& driver() {
  static const Driver kDriver;
  return kDriver;
}

void check(cl_int status, std::string_view action, ErrorCode code) {
  if (status != CL_SUCCESS) {
    const bool no_room = status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
                         status == CL_INVALID_BUFFER_SIZE;
    fail(no_room ? ErrorCode::OutOfMemory : code, "OpenCL could not {}: {}", action, reason_for(status));
  }
}

}  // namespace tape::opencl
