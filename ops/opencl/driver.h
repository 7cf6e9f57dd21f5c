// The system's OpenCL library, loaded on first use.
#pragma once

#include <CL/cl.h>

#include "base/error.h"
#include "base/shared_library.h"
#include "ops/portable/process_exit.h"

namespace tape::opencl {

struct Driver {
  SharedLibrary library = open_library();
  TAPE_IMPORT(clBuildProgram);
  TAPE_IMPORT(clCreateBuffer);
  TAPE_IMPORT(clCreateCommandQueue);
  TAPE_IMPORT(clCreateContext);
  TAPE_IMPORT(clCreateKernel);
  TAPE_IMPORT(clCreateProgramWithBinary);
  TAPE_IMPORT(clCreateProgramWithSource);
  TAPE_IMPORT(clCreateSubBuffer);
  TAPE_IMPORT(clEnqueueCopyBuffer);
  TAPE_IMPORT(clEnqueueMapBuffer);
  TAPE_IMPORT(clEnqueueMigrateMemObjects);
  TAPE_IMPORT(clEnqueueNDRangeKernel);
  TAPE_IMPORT(clEnqueueReadBuffer);
  TAPE_IMPORT(clEnqueueUnmapMemObject);
  TAPE_IMPORT(clEnqueueWriteBuffer);
  TAPE_IMPORT(clFinish);
  TAPE_IMPORT(clFlush);
  TAPE_IMPORT(clGetDeviceIDs);
  TAPE_IMPORT(clGetDeviceInfo);
  TAPE_IMPORT(clGetKernelArgInfo);
  TAPE_IMPORT(clGetKernelInfo);
  TAPE_IMPORT(clGetKernelWorkGroupInfo);
  TAPE_IMPORT(clGetPlatformIDs);
  TAPE_IMPORT(clGetProgramBuildInfo);
  TAPE_IMPORT(clGetProgramInfo);
  TAPE_IMPORT(clReleaseCommandQueue);
  TAPE_IMPORT(clReleaseContext);
  TAPE_IMPORT(clReleaseKernel);
  TAPE_IMPORT(clReleaseMemObject);
  TAPE_IMPORT(clReleaseProgram);
  TAPE_IMPORT(clSetKernelArg);

  static SharedLibrary open_library();
};

/// Throws if there is no OpenCL library.
const Driver& driver();

/// Throws "OpenCL could not <action>: <reason>" unless `status` is success. Its code is OutOfMemory where
/// that is the reason, and `code` otherwise.
void check(cl_int status, std::string_view action, ErrorCode code = ErrorCode::Device);

using portable::own;
using portable::Owned;

/// Calls one of the clCreate functions, with a place for its status after `arguments`.
template <typename Create, typename Handle, typename... Arguments>
Owned<Handle> create(std::string_view action, Create function, cl_int (*release)(Handle),
                     Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  Handle handle = function(arguments..., &status);
  check(status, action);
  return own(handle, release);
}

/// Calls one of the clGet...Info functions, for a plain value or for a std::string.
template <typename Value, typename Get, typename... Arguments>
Value query(Get function, Arguments... arguments) {
  Value value{};
  if constexpr (std::is_same_v<Value, std::string>) {
    std::size_t size = 0;
    check(function(arguments..., 0, nullptr, &size), "answer a query");
    value.resize(size);
    check(function(arguments..., size, value.data(), nullptr), "answer a query");
    value.erase(value.find_last_not_of(std::string_view(" \n\0", 3)) + 1);
  } else {
    check(function(arguments..., sizeof value, &value, nullptr), "answer a query");
  }
  return value;
}

template <typename Value>
Value property(cl_device_id device, cl_device_info name) {
  return query<Value>(driver().clGetDeviceInfo, device, name);
}

}  // namespace tape::opencl
