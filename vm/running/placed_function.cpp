#include "vm/running/placed_function.h"

#include <algorithm>
#include <set>

namespace tape {
namespace {

/// A packed copy lies beside its weight, so a function has them only if they fit in this part of the memory.
constexpr Bytes kPackedShare = 16;

}  // namespace

std::vector<Placement> PlacedFunction::pack_weights(const Finder& tensor_for) {
  const std::vector<const WeightPacking*>& packings = prepared_.packings();
  std::set<std::pair<BufferId, std::string_view>> different;
  Bytes total = 0;
  for (const WeightPacking* packing : packings) {
    total += different.emplace(packing->weight, packing->layout).second ? packing->bytes : 0;
  }
  std::vector<Placement> places(packings.size());
  std::vector<PackedWeight> packed;
  for (std::size_t index = 0;
       total <= engine_.device().info().memory / kPackedShare && index < packings.size(); ++index) {
    const DeviceTensor& weight = tensor_for(packings[index]->weight);
    packed.push_back({weight.packed, weight.packed->version(),
                      weight.packed->copy_for(*packings[index], weight.at(), engine_.device())});
    places[index].memory = packed.back().copy.get();
  }
  packed_ = std::move(packed);
  return places;
}

bool PlacedFunction::is_current() const {
  return layout_version_ == engine_.layout_version() &&
         std::ranges::all_of(packed_,
                             [](const PackedWeight& each) { return each.copies->version() == each.version; });
}

Rebinding PlacedFunction::place(const Finder& tensor_for) {
  // If this fails halfway, the next call starts again.
  layout_version_ = 0;
  std::vector<void*> addresses;
  std::vector<Placement> places;
  for (const BufferId id : prepared_.external_buffers()) {
    places.push_back(tensor_for(id).at());
    addresses.push_back(places.back().memory->address());
  }
  Memory& arena = *engine_.arena(prepared_.arena_bytes());
  std::vector<Placement> packed = pack_weights(tensor_for);
  for (const Placement& copy : packed) {
    addresses.push_back(copy.memory == nullptr ? nullptr : copy.memory->address());
  }
  addresses.push_back(arena.address());
  Rebinding result = Rebinding::Unchanged;
  prepared_.place(places, std::move(packed), arena);
  if (addresses != bound_) {
    bound_.clear();
    result = prepared_.bind();
    bound_ = std::move(addresses);
  }
  layout_version_ = engine_.layout_version();
  return result;
}

}  // namespace tape
