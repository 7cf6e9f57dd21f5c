// Where a run's time goes, by command and by source line.
#pragma once

#include "tools/cli/output.h"
#include "vm/running/program.h"

namespace tape::cli {

struct ProfiledCommand {
  Location location;
  std::string summary;
  double microseconds = 0;
  /// The least that it must move, and the arithmetic of its products.
  double bytes = 0;
  double flops = 0;
};

using Profile = std::vector<ProfiledCommand>;

/// Each command that ran, in order, with its median over a few runs. `reset` comes before each run.
Profile profile_of(Plan& plan, const std::function<void()>& reset);

std::string profile_text(const Profile& profile);
/// {"commands": [...], "lines": [...]}.
Json profile_json(const Profile& profile);
/// In the Trace Event format, which Perfetto opens.
Json trace_json(const Profile& profile);

}  // namespace tape::cli
