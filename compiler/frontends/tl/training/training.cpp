// The builtins behind freezing, modes, checkpoints, adapters and the optimizers' reports.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "compiler/frontends/tl/builtins.h"
#include "compiler/graph/regions.h"
#include "ops/adapters.h"

namespace tape::compiler {
namespace {

void expect_model(const Object& object) {
  if (object.is<List>()) {
    std::ranges::for_each(object.to_list(), expect_model);
  } else if (!object.is<Instance>() && !object.is<None>() &&
             !(object.is<Tensor>() && object.as<Tensor>()->variable)) {
    fail_expected("a module, a parameter or a list of those", object);
  }
}

Builtin freezing(const char* name, bool frozen) {
  return {name, "*models", [frozen](const Arguments& in) {
            expect_model(in[0]);
            in.tracer.set_frozen(in[0], frozen);
            return Object{};
          }};
}

Object is_frozen(const Arguments& in) {
  const auto* tensor = in[0].as<Tensor>();
  return {tensor != nullptr && tensor->variable && in.tracer.is_frozen(*tensor->variable)};
}

Object set_training(const Arguments& in) {
  if (in[1].to_list().empty()) {
    if (!in.tracer.in_function()) {
      fail(ErrorCode::BadInput, "at the top level, name the modules whose mode is to be set");
    }
    in.tracer.mode() = {in[0].to_bool()};
    return {};
  }
  const auto modules = Tracer::modules_of(in[1]);
  if (modules.empty()) {
    fail_expected("a module", in[1].to_list()[0]);
  }
  for (const auto& [path, instance] : modules) {
    in.tracer.set_mode(instance, in[0].is<None>() ? std::nullopt : std::optional(in[0].to_bool()));
  }
  return {};
}

/// `result`, whose floats get their gradients from a second computation of the nodes from `first` on.
Object recomputing(const Object& result, NodeId first) {
  if (result.is<List>()) {
    Objects items;
    for (const Object& item : result.to_list()) {
      items.push_back(recomputing(item, first));
    }
    return make_list(std::move(items));
  }
  const auto* tensor = result.as<Tensor>();
  const bool is_computed = tensor != nullptr && !tensor->weak && !tensor->variable &&
                           tensor->value.id() >= first && is_float(tensor->value.type());
  return is_computed ? make_tensor(recomputed_for_gradient(tensor->value, first)) : result;
}

Object call_with_checkpoint(const Arguments& in) {
  const auto first = static_cast<NodeId>(in.tracer.graph().nodes.size());
  return recomputing(in.call(in[0], in[1].to_list()), first);
}

/// As in PEFT, a name stands for each module whose path is that name, or ends in it after a dot.
Object modules_named(const Arguments& in) {
  const auto modules = Tracer::modules_of(in[0]);
  std::map<std::string, Instance> found;
  for (const Object& target : in[1].to_list()) {
    const std::string name = to_string(target);
    std::vector<std::string> others;
    for (const auto& [path, instance] : modules) {
      if (("." + path).ends_with("." + name)) {
        found.emplace(path, instance);
      } else {
        others.push_back(path.substr(path.rfind('.') + 1));
      }
    }
    if (others.size() == modules.size()) {
      fail(ErrorCode::BadInput, "the model has no module named '{}'{}", name, suggestion(name, others));
    }
  }
  Objects pairs;
  for (const auto& [path, instance] : modules) {
    if (found.contains(path)) {
      pairs.push_back(make_list(Objects{{path}, {instance}}));
    }
  }
  return make_list(std::move(pairs));
}

const Instance& instance_from(const Object& object) {
  if (!object.is<Instance>() || object.as<Instance>()->definition == nullptr) {
    fail_expected("a module", object);
  }
  return *object.as<Instance>();
}

/// A field of a module or an argument that it was made with, or else none.
Object member_of(const Arguments& in) {
  const Scope& fields = *instance_from(in[0]).fields;
  const Object* member = fields.find_here(to_string(in[1]));
  member = member != nullptr ? member : fields.parent()->find_here(to_string(in[1]));
  return member != nullptr ? *member : Object();
}

Object record_lora(const Arguments& in) {
  nlohmann::json config = {{"r", in[1].to_integer()},
                           {"lora_alpha", in[2].to_real()},
                           {"lora_dropout", in[3].to_real()},
                           {"fan_in_fan_out", in[4].to_bool()}};
  for (const Object& target : in[0].to_list()) {
    config["target_modules"].push_back(to_string(target));
  }
  std::map<std::string, std::string>& metadata = in.tracer.model().metadata;
  const std::string text = config.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  if (!metadata.emplace(kLoraKey, text).second) {
    fail(ErrorCode::BadInput, "a program has one adapter; name all of its layers in one call");
  }
  if (!in[5].is<None>()) {
    metadata.emplace(kAdapterPrefixKey, to_string(in[5]));
  }
  return {};
}

}  // namespace

std::vector<Builtin> training_builtins() {
  return {
      freezing("freeze", true),
      freezing("unfreeze", false),
      {"_is_frozen", "x", is_frozen},
      {"set_training", "mode, *modules", set_training},
      {"checkpoint", "function, *arguments", call_with_checkpoint},
      {"_modules_named", "model, names", modules_named},
      {"_member", "instance, name", member_of},
      {"_set_field", "instance, name, value",
       [](const Arguments& in) {
         instance_from(in[0]).fields->bind(to_string(in[1]), in[2]);
         return Object{};
       }},
      {"_record_lora", "targets, r, alpha, dropout, fan_in_fan_out, prefix", record_lora},
      {"_report_rate", "lr, function",
       [](const Arguments& in) {
         in.tracer.rates().emplace_back(in[0], in[1]);
         return Object{};
       }},
  };
}

}  // namespace tape::compiler
