// Passes calls on to the real NVRTC, but stops at PTX, and gives that as the binary.
#include <nvrtc.h>

#include <string>
#include <vector>

#include "base/shared_library.h"

namespace {

const tape::SharedLibrary& real_nvrtc() {
  static const tape::SharedLibrary kLibrary("NVRTC", TAPE_REAL_NVRTC);
  return kLibrary;
}

}  // namespace

#define TAPE_REAL(name) real_nvrtc().function<decltype(name)>(#name)

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  std::vector<std::string> texts(options, options + count);
  std::vector<const char*> changed;
  for (std::string& text : texts) {
    const std::size_t at = text.find("=sm_");
    changed.push_back((at == std::string::npos ? text : text.replace(at, 4, "=compute_")).c_str());
  }
  return TAPE_REAL(nvrtcCompileProgram)(program, count, changed.data());
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* to) { return nvrtcGetPTX(program, to); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) { return nvrtcGetPTXSize(program, size); }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name, int count,
                               const char* const* headers, const char* const* names) {
  return TAPE_REAL(nvrtcCreateProgram)(program, source, name, count, headers, names);
}
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { return TAPE_REAL(nvrtcDestroyProgram)(program); }
const char* nvrtcGetErrorString(nvrtcResult result) { return TAPE_REAL(nvrtcGetErrorString)(result); }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return TAPE_REAL(nvrtcGetNumSupportedArchs)(count); }
nvrtcResult nvrtcGetSupportedArchs(int* all) { return TAPE_REAL(nvrtcGetSupportedArchs)(all); }
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* to) { return TAPE_REAL(nvrtcGetPTX)(program, to); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) {
  return TAPE_REAL(nvrtcGetPTXSize)(program, size);
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* to) {
  return TAPE_REAL(nvrtcGetProgramLog)(program, to);
}
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return TAPE_REAL(nvrtcGetProgramLogSize)(program, size);
}
nvrtcResult nvrtcVersion(int* major, int* minor) { return TAPE_REAL(nvrtcVersion)(major, minor); }
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
