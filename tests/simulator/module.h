// A PTX module, as instructions that each act on the lanes of a warp.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace tape::simulator {

/// Every register has 64 bits, and an instruction reads as many of them as its type has.
using Word = std::uint64_t;
/// A bit for each lane.
using Mask = std::uint32_t;
using Register = std::uint32_t;
inline constexpr int kLanes = 32;

struct Warp;
using Effect = std::function<void(Warp&, Mask)>;

enum class Flow : std::uint8_t {
  Next,
  Branch,
  Return,
  Exit,
  BlockBarrier,
  ClusterBarrier,
  LaunchBarrier,
  Condition
};

struct Instruction {
  Effect effect = {};
  Flow flow = Flow::Next;
  /// A branch's instruction, or the register that holds a return's.
  std::uint32_t target = 0;
  /// The mask of the lanes that must run it together.
  std::optional<Register> members = {};
  std::optional<Register> guard = {};
  bool guard_is_negated = false;
  /// With Flow::Condition, a lane waits until this is true.
  std::function<bool(const Warp&, int lane)> holds = {};
  std::string text = {};
};

/// A register that has its value when a thread starts: `value` plus that of its origin.
struct Preset {
  enum class Origin : std::uint8_t { Zero, Local, Parameters, DynamicShared, Special };

  Register target;
  Origin origin;
  Word value;
  /// As "%tid.x".
  std::string special = {};
};

struct Module;

struct Entry {
  const Module* module = nullptr;
  std::uint32_t start = 0;
  /// The offset and size of each.
  std::vector<std::pair<std::size_t, std::size_t>> parameters = {};
  unsigned cluster = 1;
  std::size_t most_threads = 1024;
  std::size_t most_dynamic_shared = 48 << 10;
};

struct Module {
  std::vector<Instruction> instructions;
  std::vector<Preset> presets;
  std::map<std::string, Entry> entries;
  Register registers = 0;
  /// Bytes. No function is recursive, so all of their frames have fixed places.
  std::size_t local = 0;
  std::size_t static_shared = 0;
  /// Whether blocks may wait for later ones. All of a grid's then run at once.
  bool polls = false;
  std::vector<std::shared_ptr<std::byte>> globals;
};

/// Throws for an instruction that the simulator lacks.
std::unique_ptr<Module> assemble(std::string_view ptx);

}  // namespace tape::simulator
