// A driver shuts itself down as the process exits, and crashes if it is called after that. A host's static
// engine is destroyed later still, so from then on nothing is waited for or released.
#pragma once

#include <memory>
#include <utility>

namespace tape::portable {

/// Call this once a driver has opened a device, so that the notice comes before the driver's own.
void watch_for_exit();
bool is_exiting();

template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

template <typename Handle, typename Release>
Owned<Handle> own(Handle handle, Release release) {
  return {handle, [release = std::move(release)](Handle ending) {
            if (!is_exiting()) {
              release(ending);
            }
          }};
}

}  // namespace tape::portable
