#include "ops/selection/devices.h"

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
                    {"software", device.software},
                    {"name", device.name},
                    {"architecture", device.architecture},
                    {"driver", device.driver},
                    {"uuid", device.uuid},
                    {"memory_bytes", device.memory},
                    {"problem", device.problem}});
    Strings facts = {device.name, device.architecture, device.memory == 0 ? "" : bytes_text(device.memory),
                     device.driver, device.software ? "software" : ""};
    std::erase(facts, "");
    rows.push_back({device.id, device.problem.empty() ? join(facts) : "unavailable: " + device.problem});
  }
  if (options.json) {
    print_json(json);
  } else {
    print(aligned_table(rows));
  }
  return kDone;
}

}  // namespace tape::cli
