#include "vm/tensors/tensor_names.h"

#include <algorithm>

#include "schema/checksum.h"

namespace tape {
namespace {

/// One value throughout is data too, unless it is 0 or 1, or the tape's other parameters are untrained.
FirstValue first_value_of(const Buffer& buffer, const Fill& fill, bool is_untrained = false) {
  const auto value = Scalar{buffer.type, fill.value}.as<double>();
  const std::uint64_t data = fill.kind != FillKind::Data ? 0
                             : fill.checksum             ? *fill.checksum
                                                         : checksum_of(fill.data.bytes());
  return {fill.kind,
          std::hash<std::string>()(fmt::format("{} {} {} {} {} {} {}", to_string(buffer.type, buffer.shape),
                                               data, fill.value, fill.position, fill.scale, fill.shift,
                                               fill.zero_row.value_or(-1))),
          fill.kind == FillKind::Data ||
              (fill.kind == FillKind::Value && !is_untrained && value != 0 && value != 1)};
}

bool conflict(const FirstValue& left, const FirstValue& right) {
  return left != right &&
         ((left.is_data && right.is_data) || (left.kind == FillKind::Value && right.kind == FillKind::Value));
}

/// The engine's list is then its only holder.
bool has_no_tape(const std::shared_ptr<TensorClaim>& claim) { return claim.use_count() == 1; }

}  // namespace

class TensorNames::Planner {
 public:
  Planner(TensorNames& names, std::span<const Buffer> buffers, const NamedTensors& supplied)
      : names_(names), foreign_(names.named_scopes_) {
    const bool is_untrained = std::ranges::any_of(buffers, [](const Buffer& buffer) {
      return buffer.parameter && buffer.fill.kind != FillKind::Data && buffer.fill.kind != FillKind::Value;
    });
    for (BufferId id = 0; id < buffers.size(); ++id) {
      const Buffer& buffer = buffers[id];
      if (buffer.name.empty() || buffer.storage == BufferClass::Temporary) {
        continue;
      }
      const auto given = buffer.persists() ? supplied.find(buffer.name) : supplied.end();
      const FirstValue in_tape = first_value_of(buffer, buffer.fill, is_untrained);
      wanted_.push_back(
          {id, buffer, in_tape,
           given == supplied.end() ? in_tape : first_value_of(buffer, {FillKind::Data, given->second}),
           given != supplied.end()});
    }
  }

  TensorClaims run(const std::optional<std::string>& scope) {
    is_chosen_ = scope.has_value();
    TensorClaims result;
    scope_ = result.scope_ = scope ? *scope : infer_scope();
    const bool is_new_scope =
        is_chosen_ && !scope_.empty() && std::ranges::none_of(names_.claims_, [&](const auto& entry) {
          return std::ranges::count(entry.second, scope_, &TensorClaim::scope) > 0;
        });
    if (is_new_scope) {
      names_.named_scopes_.insert(scope_);
    }
    for (const Wanted& each : wanted_) {
      std::shared_ptr<TensorClaim> claim =
          !each.buffer.persists() ? find(each, [](const TensorClaim& other) { return other.is_argument; })
          : each.buffer.parameter ? shared_parameter(each)
                                  : shared_state(each);
      const bool is_new = claim == nullptr;
      result.entries_[each.id] = {each.buffer.name, is_new ? new_claim(each) : std::move(claim), is_new,
                                  each.buffer.storage == BufferClass::State,
                                  each.is_supplied ? std::optional(each.first) : std::nullopt};
    }
    return result;
  }

 private:
  struct Wanted {
    BufferId id;
    const Buffer& buffer;
    FirstValue in_tape;
    FirstValue first;
    bool is_supplied;
  };

  const Claims& claims_on(const Wanted& wanted) const {
    static const Claims kNone;
    const auto found = names_.claims_.find(wanted.buffer.name);
    return found == names_.claims_.end() ? kNone : found->second;
  }

  template <typename Test>
  std::shared_ptr<TensorClaim> find(const Wanted& wanted, const Test& test) const {
    const Claims& claims = claims_on(wanted);
    const auto found = std::ranges::find_if(claims, [&](const std::shared_ptr<TensorClaim>& claim) {
      return claim->is_argument != wanted.buffer.persists() && test(*claim);
    });
    return found == claims.end() ? nullptr : *found;
  }

  struct Evidence {
    std::int64_t same_data = 0;
    /// A parameter whose data this tape has, and for which that scope's tapes hold none.
    std::string unsettled;
  };

  /// Compares the tape's parameters with those of each scope that has any of their names.
  std::map<std::string, Evidence> weigh_scopes() {
    std::map<std::string, Evidence> scopes;
    for (const Wanted& each : wanted_) {
      for (const std::shared_ptr<TensorClaim>& claim : claims_on(each)) {
        if (!each.buffer.parameter || claim->is_argument) {
          continue;
        }
        Evidence& evidence = scopes[claim->scope];
        if (claim->first == each.first) {
          evidence.same_data += each.first.is_data ? 1 : 0;
        } else if ((each.is_supplied && has_no_tape(claim)) ||
                   (claim->is_inherited && claim->in_tape == each.first)) {
          continue;
        } else if (conflict(claim->first, each.first)) {
          foreign_.insert(claim->scope);
        } else if (each.first.is_data) {
          evidence.unsettled = each.buffer.name;
        }
      }
    }
    std::erase_if(scopes, [&](const auto& entry) { return foreign_.contains(entry.first); });
    return scopes;
  }

  std::string infer_scope() {
    const std::map<std::string, Evidence> scopes = weigh_scopes();
    if (scopes.empty()) {
      std::string scope;
      while (foreign_.contains(scope)) {
        scope = std::to_string(++names_.models_);
      }
      return scope;
    }
    const auto best =
        std::ranges::max_element(scopes, {}, [](const auto& entry) { return entry.second.same_data; });
    if (!best->second.unsettled.empty()) {
      fail(ErrorCode::BadInput,
           "this tape has data for '{}', and one that is already loaded uses that name without any. Give the "
           "load option "
           "`scope`: {} to share, or a new name to keep the two apart",
           best->second.unsettled, quote(best->first));
    }
    is_recognised_ = best->second.same_data > 0;
    return best->first;
  }

  std::shared_ptr<TensorClaim> shared_parameter(const Wanted& wanted) const {
    const auto may_share = [&](const TensorClaim& claim) {
      return !foreign_.contains(claim.scope) || (wanted.first.kind == FillKind::None && !is_recognised_);
    };
    std::vector<std::string> scopes;
    for (const std::shared_ptr<TensorClaim>& claim : claims_on(wanted)) {
      if (!claim->is_argument && !foreign_.contains(claim->scope)) {
        scopes.push_back(quote(claim->scope));
      }
    }
    if (scopes.size() > 1 && !is_chosen_ && !is_recognised_) {
      fail(ErrorCode::BadInput,
           "{} models on this engine have a weight '{}', and this tape has no data that tells which is its "
           "own. Give the "
           "load option `scope`: one of {} to share, or a new name to keep it apart",
           scopes.size(), wanted.buffer.name, join(scopes));
    }
    std::shared_ptr<TensorClaim> own =
        find(wanted, [&](const TensorClaim& claim) { return claim.scope == scope_; });
    // A tape may join two models that have no name in common.
    return own || (is_chosen_ && wanted.first.kind != FillKind::None) ? own : find(wanted, may_share);
  }

  /// Two models never share what both write, such as a KV cache. One may read what the other writes.
  std::shared_ptr<TensorClaim> shared_state(const Wanted& wanted) const {
    const auto agrees = [&](const TensorClaim& claim) {
      return claim.in_tape == wanted.in_tape || wanted.in_tape.kind == FillKind::None ||
             (!wanted.in_tape.is_data && !conflict(claim.in_tape, wanted.in_tape));
    };
    std::shared_ptr<TensorClaim> own =
        find(wanted, [&](const TensorClaim& claim) { return claim.scope == scope_ && agrees(claim); });
    return own || wanted.is_supplied || names_.named_scopes_.contains(scope_)
               ? own
               : find(wanted, [&](const TensorClaim& claim) {
                   return claim.in_tape == wanted.in_tape && !names_.named_scopes_.contains(claim.scope) &&
                          claim.is_written != (wanted.buffer.storage == BufferClass::State);
                 });
  }

  /// A tensor that the host has made under the name that this gives becomes the tape's.
  std::shared_ptr<TensorClaim> new_claim(const Wanted& wanted) const {
    const std::string& name = wanted.buffer.name;
    if (!wanted.buffer.persists()) {
      return std::make_shared<TensorClaim>(TensorClaim{.engine_name = name, .is_argument = true});
    }
    // A weight that the tape lacks may be another tape's output.
    const bool is_free =
        !names_.taken_.contains(name) || (wanted.first.kind == FillKind::None &&
                                          std::ranges::all_of(claims_on(wanted), &TensorClaim::is_argument));
    const bool is_plain = is_free && !names_.named_scopes_.contains(scope_);
    return std::make_shared<TensorClaim>(TensorClaim{is_plain ? name : names_.scoped_name(scope_, name),
                                                     scope_, wanted.first, wanted.in_tape});
  }

  TensorNames& names_;
  std::vector<Wanted> wanted_;
  /// The scopes of other models.
  std::set<std::string> foreign_;
  std::string scope_;
  bool is_chosen_ = false;
  /// Whether the tape's data is that of a loaded model.
  bool is_recognised_ = false;
};

std::string TensorNames::scoped_name(const std::string& scope, const std::string& name) const {
  const std::string stem = scope.empty() ? "1" : scope;
  std::string scoped = fmt::format("{}/{}", stem, name);
  for (int variant = 2; taken_.contains(scoped); ++variant) {
    scoped = fmt::format("{}.{}/{}", stem, variant, name);
  }
  return scoped;
}

TensorClaims TensorNames::plan(std::span<const Buffer> buffers, const NamedTensors& supplied,
                               const std::optional<std::string>& scope) {
  forget_unused();
  return Planner(*this, buffers, supplied).run(scope);
}

void TensorNames::commit(const TensorClaims& claims) {
  for (const auto& [id, entry] : claims.entries_) {
    Claims& others = claims_[entry.name];
    for (const std::shared_ptr<TensorClaim>& other : others) {
      if (entry.is_new && entry.claim->is_argument && !other->is_argument &&
          other->engine_name == entry.name) {
        other->engine_name = scoped_name(other->scope, entry.name);
        taken_.insert(other->engine_name);
        if (store_.find(entry.name) != nullptr) {
          store_.exchange(entry.name, other->engine_name);
        }
      }
    }
    if (entry.is_new) {
      others.push_back(entry.claim);
      taken_.insert(entry.claim->engine_name);
    }
    entry.claim->is_written = entry.claim->is_written || entry.is_written;
    entry.claim->first = entry.supplied.value_or(entry.claim->first);
  }
}

void TensorNames::forget_unused() {
  taken_.clear();
  for (auto& entry : claims_) {
    std::erase_if(entry.second, [&](const std::shared_ptr<TensorClaim>& claim) {
      return has_no_tape(claim) && store_.find(claim->engine_name) == nullptr;
    });
    std::ranges::for_each(entry.second, [&](const auto& claim) { taken_.insert(claim->engine_name); });
  }
  std::erase_if(claims_, [](const auto& entry) { return entry.second.empty(); });
}

void TensorNames::free(const std::string& engine_name) {
  store_.erase(engine_name);
  if (const auto found = claims_.find(engine_name);
      found != claims_.end() && std::ranges::any_of(found->second, has_no_tape)) {
    forget_unused();
  }
}

void TensorNames::inherit(const TensorNames& parent) {
  named_scopes_ = parent.named_scopes_;
  models_ = parent.models_;
  for (const auto& [name, claims] : parent.claims_) {
    for (const std::shared_ptr<TensorClaim>& claim : claims) {
      claims_[name].emplace_back(std::make_shared<TensorClaim>(*claim))->is_inherited = true;
    }
  }
  forget_unused();
}

}  // namespace tape
