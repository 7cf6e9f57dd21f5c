// Decides which of an engine's tensors each weight and state of a tape is, so that tapes of one model share
// them and no tape runs on another model's.
//
// Each model has a scope. The first has the scope "", and a tape that holds other data for one of its
// parameters starts the scope "2", and so on. A tensor has its own name while that is free, and is otherwise
// SCOPE/NAME.
#pragma once

#include <set>

#include "vm/tensors/tensor_store.h"

namespace tape {

/// What a tensor starts as.
struct FirstValue {
  FillKind kind = FillKind::None;
  /// Of the type, the shape and the fill.
  std::size_t hash = 0;
  /// Whether it is the model's own, as opposed to what a tape starts from when it is given no weights.
  bool is_data = false;

  bool operator==(const FirstValue& other) const { return kind == other.kind && hash == other.hash; }
};

/// The use of one of the engine's names. The tapes that share a tensor share its claim.
struct TensorClaim {
  std::string engine_name;
  std::string scope = {};
  FirstValue first = {};
  /// What the tape holds, which is not `first` if weights were supplied.
  FirstValue in_tape = {};
  /// An input or output, as opposed to a weight or state.
  bool is_argument = false;
  bool is_written = false;
  /// A fork's tapes are loaded again without their weights.
  bool is_inherited = false;
};

/// One tape's claims.
class TensorClaims {
 public:
  const std::string& name_of(BufferId id) const { return entries_.at(id).claim->engine_name; }
  /// Loading the tape in this scope, here or on a fork, finds the same weights.
  const std::string& scope() const { return scope_; }

 private:
  friend class TensorNames;

  struct Entry {
    std::string name;
    std::shared_ptr<TensorClaim> claim;
    bool is_new = false;
    bool is_written = false;
    std::optional<FirstValue> supplied = {};
  };

  std::map<BufferId, Entry> entries_;
  std::string scope_;
};

class TensorNames {
 public:
  explicit TensorNames(TensorStore& store) : store_(store) {}

  /// `supplied` replaces the buffers' own data. This throws if it is unclear what the tape should share.
  /// Nothing is claimed until commit().
  TensorClaims plan(std::span<const Buffer> buffers, const NamedTensors& supplied,
                    const std::optional<std::string>& scope);
  /// A weight that is named like one of the tape's inputs or outputs moves out of its way.
  void commit(const TensorClaims& claims);

  /// Erases a tensor. If no tape uses it, what the host next makes under that name is the host's.
  void free(const std::string& engine_name);
  /// Drops the claims that have neither a tape nor a tensor left.
  void forget_unused();
  /// Takes over the claims on the tensors that this fork's store has.
  void inherit(const TensorNames& parent);

 private:
  class Planner;
  using Claims = std::vector<std::shared_ptr<TensorClaim>>;

  std::string scoped_name(const std::string& scope, const std::string& name) const;

  TensorStore& store_;
  /// By the name that tapes use, oldest first.
  std::map<std::string, Claims> claims_;
  std::set<std::string> taken_;
  /// The scopes that the host has named.
  std::set<std::string> named_scopes_;
  int models_ = 1;
};

}  // namespace tape
