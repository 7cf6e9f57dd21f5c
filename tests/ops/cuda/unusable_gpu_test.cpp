// GPUs that NVRTC cannot compile for, behind a driver that is only a stand-in.
#include <cuda.h>

#include "ops/cuda/runtime/toolkit.h"
#include "tests/tools/tool.h"

namespace tape::test {
namespace {

TEST(UnusableGpus, HaveAReasonAndACure) {
  EXPECT_EQ(cuda::why_not_targeted(90), "");
  EXPECT_NE(cuda::why_not_targeted(61).find("use --device opencl"), std::string::npos);
  EXPECT_NE(cuda::why_not_targeted(990).find("a later CUDA Toolkit"), std::string::npos);
  EXPECT_EQ(cuda::why_not_targeted(70).ends_with("TAPE_FETCH_CUDA=12.8"), CUDA_VERSION >= 13000);
}

TEST(UnusableGpus, AreListedSoAndAutoSaysWhyItPassesOverThem) {
  const Tool tool;
  // Each other function that Tape imports from the driver does nothing.
  const Outcome built =
      tool.shell(fmt::format("others=$(strings $(command -v tape) | grep -E '^cu[A-Z][A-Za-z0-9_]+$' | sort "
                             "-u | grep -vxF \"$(grep -oE 'cu[A-Z][A-Za-z]+' {0})\") && "
                             "cc -shared -fPIC -DMAJOR=99 -DMINOR=0 {0} $(printf -- "
                             "'-Wl,--defsym=%s=does_nothing ' $others) -o libcuda.so.1",
                             model_path("../tests/ops/cuda/stand_in_driver.c")));
  ASSERT_EQ(built.code, 0) << built.err;
  const std::string with_it = "LD_LIBRARY_PATH=.:$LD_LIBRARY_PATH tape ";
  EXPECT_NE(tool.shell(with_it + "devices").out.find("cannot compile for sm_990"), std::string::npos);
  const Outcome outcome = tool.shell(with_it + "run f.tape -i x.csv");
  EXPECT_EQ(outcome.code, 0);
  EXPECT_NE(outcome.err.find("note: not using cuda:0: NVRTC"), std::string::npos) << outcome.err;
}

}  // namespace
}  // namespace tape::test
