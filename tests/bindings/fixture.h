// What the tests of the public API share. They see only the installed headers and the shared libraries.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "tape/builder.hpp"

namespace tape::test {

using Floats = std::vector<float>;

inline std::vector<std::byte> compiled(const char* source) { return compile("test.tl", {.text = source}); }

/// y = x @ w + count, where `count` goes up by one after each call.
inline const std::vector<std::byte>& counting_tape() {
  static const std::vector<std::byte> kTape = compiled(R"(
    dim n <= 1024
    w = param([[1.0, 2.0], [3.0, 4.0]])
    count = state(0.0)
    export fn main(x: f32[n, 2]) -> (y: f32[n, 2]) {
      y = x @ w + count
      count += 1
    })");
  return kTape;
}

/// Succeeds if the call gave `wanted`, and its message has `part`.
inline testing::AssertionResult refused(tape_status status, tape_status wanted, const std::string& part) {
  const std::string message = tape_last_error();
  return testing::AssertionResult(status == wanted && message.find(part) != std::string::npos)
         << "the status is " << status << ", and the message: " << message;
}

template <typename Work>
testing::AssertionResult throws(tape_status wanted, const std::string& part, Work work) {
  try {
    work();
  } catch (const Error& error) {
    return testing::AssertionResult(error.status() == wanted &&
                                    std::string(error.what()).find(part) != std::string::npos)
           << "the status is " << error.status() << ", and the message: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

/// Runs on the device that its parameter names, and is skipped if that is absent.
class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      // One engine stays open, since starting a GPU takes far longer than most tests.
      static std::map<std::string, Engine> kept_open;
      kept_open.try_emplace(GetParam(), GetParam());
      engine_.emplace(GetParam());
    } catch (const Error& error) {
      const char* required = std::getenv("TAPE_REQUIRE_DEVICE");  // NOLINT(concurrency-mt-unsafe)
      ASSERT_FALSE(GetParam() == "cpu" ||
                   (required != nullptr && std::strstr(required, GetParam().c_str()) != nullptr))
          << error.what();
      GTEST_SKIP();
    }
  }

  Engine& engine() { return *engine_; }
  Floats get(const std::string& name) { return engine_->get<float>(name); }

 private:
  std::optional<Engine> engine_;
};

#define TAPE_ON_DEVICES(suite, ...)                                 \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::Values(__VA_ARGS__), \
                           [](const auto& each) { return each.param; })

}  // namespace tape::test
