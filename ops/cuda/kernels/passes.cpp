#include "ops/cuda/kernels/passes.h"

#include <algorithm>
#include <utility>

#include "ops/codegen/dependencies.h"

namespace tape::cuda {

WorkspaceOffset PassList::reserve(Bytes bytes) {
  return {std::exchange(workspace_, workspace_ + aligned_size(bytes))};
}

WorkspaceOffset PassList::reserve_zeroed(Bytes bytes) {
  const WorkspaceOffset place = reserve(bytes);
  const std::int64_t words = divide_rounding_up(bytes, 4);
  add({{}, "clear_words", {place, words}, divide_rounding_up(words, kPassThreads), kPassThreads});
  return place;
}

void PassList::add(const Pass& pass) {
  SubkernelWriter writer(request_.block);
  writer.add(device_source("passes.cuh"));
  std::ranges::for_each(pass.files, [&](std::string_view file) { writer.add(device_source(file)); });
  const auto address = [&](const Argument& argument) {
    return fmt::format("GlobalAddress{{{}}}", writer.argument(argument));
  };
  const Overloaded text_of{[](std::monostate) { return std::string("nullptr"); },
                           [&](std::int64_t number) { return writer.argument("i64", number); },
                           [&](const View& view) {
                             return address({KernelParameter::Kind::Buffer, view.buffer,
                                             request_.value(view.offset) * bytes_of(request_.type_of(view))});
                           },
                           [&](WorkspaceOffset place) {
                             return address({KernelParameter::Kind::Workspace, 0, place.offset});
                           }};
  const std::string fields =
      join(pass.arguments, ", ", [&](const PassArgument& each) { return std::visit(text_of, each); });
  subkernels_.push_back(writer.finish(fmt::format("TAPE_INLINE void run(const u64* args, i32, bool) {{\n  "
                                                  "await_previous_launch();\n  {}({{{}}});\n}}\n",
                                                  pass.function, fields),
                                      pass.blocks, pass.threads));
  subkernels_.back().residents = pass.residents;
}

Proposal PassList::finish() {
  if (std::ranges::any_of(subkernels_, [](const Subkernel& subkernel) {
        return subkernel.groups >= std::int64_t{1} << 31;
      })) {
    return decline("it would need 2^31 blocks or more");
  }
  Accesses accesses;
  std::ranges::for_each(request_.commands.first(commands_),
                        [&](const Command& command) { add_to(accesses, command.accesses); });
  Plan plan(Launch{.work = std::move(subkernels_), .accesses = accesses, .workspace = workspace_});
  plan.commands = commands_;
  return plan;
}

std::string_view stored_name(DType type) { return type == DType::Bool ? "boolean" : name_of(type); }

int access_width(const Request& request, std::span<const View> views, std::int64_t run) {
  std::int64_t width = std::min<std::int64_t>(8, 16 / bytes_of(request.type_of(views[0])));
  const auto is_aligned = [&](const View& view) { return request.value(view.offset) % width == 0; };
  while (run % width != 0 || !std::ranges::all_of(views, is_aligned)) {
    width /= 2;
  }
  return static_cast<int>(width);
}

}  // namespace tape::cuda
