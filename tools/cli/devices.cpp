#include "ops/devices.h"

#include <nlohmann/json.hpp>

#include "tools/cli/commands.h"
#include "tools/cli/output.h"

namespace tape::cli {

ExitCode devices_command(const Options& options) {
  Json json = Json::array();
  std::vector<Strings> rows;
  for (const DeviceInfo& device : list_devices()) {
    json.push_back({{"id", device.id},
                    {"available", device.problem.empty()},
                    {"name", device.name},
                    {"architecture", device.architecture},
                    {"driver", device.driver},
                    {"uuid", device.uuid},
                    {"memory_bytes", device.memory},
                    {"problem", device.problem}});
    const std::string driver = device.driver.empty() ? "" : ", " + device.driver;
    rows.push_back({device.id, device.problem.empty()
                                   ? fmt::format("{}, {}, {}{}", device.name, device.architecture,
                                                 bytes_text(device.memory), driver)
                                   : "unavailable: " + device.problem});
  }
  if (options.json) {
    print_json(json);
  } else {
    print(aligned_table(rows));
  }
  return kDone;
}

}  // namespace tape::cli
