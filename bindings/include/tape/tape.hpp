// A thin C++20 layer over tape.h, which documents each call. Objects own their handles, and failures are
// thrown as tape::Error. tape/eigen.hpp and tape/xtensor.hpp add those libraries' arrays.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tape/tape.h"

namespace tape {
inline namespace v1 {

using Shape = std::vector<std::int64_t>;

class Error : public std::runtime_error {
 public:
  Error(tape_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  tape_status status() const { return status_; }

 private:
  tape_status status_;
};

inline void check(tape_status status) {
  if (status != TAPE_OK) {
    throw Error(status, tape_last_error());
  }
}

template <typename T>
constexpr tape_dtype dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "use the C API, or convert(), for f16 and bf16");
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    return (std::is_signed_v<T> ? TAPE_I8 : TAPE_U8) + (sizeof(T) == 8 ? 3 : static_cast<int>(sizeof(T) / 2));
  }
  return std::is_same_v<T, bool> ? TAPE_BOOL : sizeof(T) == 8 ? TAPE_F64 : TAPE_F32;
}

struct TensorInfo {
  std::string name;
  tape_dtype dtype;
  /// In a signature, -1 where it is symbolic.
  Shape shape;
};

struct FunctionInfo {
  std::string name;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
};

namespace detail {

template <auto Destroy>
struct Release {
  template <typename Handle>
  void operator()(Handle handle) const {
    Destroy(handle);
  }
};

template <typename Handle, auto Destroy>
class Owner {
 public:
  explicit Owner(Handle handle) : handle_(handle) {}
  /// For the calls that only the C API has.
  Handle handle() const { return handle_.get(); }

 private:
  std::unique_ptr<std::remove_pointer_t<Handle>, Release<Destroy>> handle_;
};

/// Calls a C function whose last parameter is its result.
template <typename Result, typename Function, typename... Arguments>
Result get(Function function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

inline std::vector<TensorInfo> copied(const tape_tensor_info* const* tensors, std::size_t count) {
  std::vector<TensorInfo> all;
  for (const tape_tensor_info* tensor : std::span(tensors, count)) {
    all.push_back({tensor->name, tensor->dtype, {tensor->shape, tensor->shape + tensor->rank}});
  }
  return all;
}

inline const char* or_null(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

}  // namespace detail

class Executable : public detail::Owner<tape_executable, tape_executable_destroy> {
 public:
  using Owner::Owner;

  void upload() { check(tape_executable_upload(handle())); }
  void launch() { check(tape_executable_launch(handle())); }
  /// TAPE_UNCHANGED, TAPE_UPDATED_IN_PLACE or TAPE_REBUILT.
  std::int32_t update() { return detail::get<std::int32_t>(tape_executable_update, handle()); }
  const tape_executable_info& info() const {
    return *detail::get<const tape_executable_info*>(tape_executable_describe, handle());
  }
  bool is_destroyed() const { return tape_executable_is_destroyed(handle()) != 0; }
};

class Ring : public detail::Owner<tape_ring, tape_ring_stop> {
 public:
  using Owner::Owner;
  static constexpr std::chrono::microseconds kForever{-1};

  /// These two take a span, a vector or an array, and give false if the time runs out.
  template <std::ranges::contiguous_range Values>
  bool send(const Values& request, std::chrono::microseconds timeout = kForever) {
    const std::span view(std::ranges::data(request), std::ranges::size(request));
    return in_time(tape_ring_send(handle(), view.data(), view.size_bytes(), timeout.count()));
  }

  template <std::ranges::contiguous_range Values>
  bool receive(Values&& reply, std::chrono::microseconds timeout = kForever) {
    const std::span view(std::ranges::data(reply), std::ranges::size(reply));
    return in_time(tape_ring_receive(handle(), view.data(), view.size_bytes(), timeout.count()));
  }

  void pause() { check(tape_ring_pause(handle())); }
  void resume() { check(tape_ring_resume(handle())); }
  void stop() { check(tape_ring_stop(handle())); }
  const tape_ring_info& info() const {
    return *detail::get<const tape_ring_info*>(tape_ring_describe, handle());
  }

 private:
  static bool in_time(tape_status status) {
    check(status == TAPE_TIMED_OUT ? TAPE_OK : status);
    return status == TAPE_OK;
  }
};

class Scheduler : public detail::Owner<tape_scheduler, tape_scheduler_destroy> {
 public:
  using Owner::Owner;

  /// Gives the request's id. `request.struct_size` and its prompt need not be set.
  std::uint64_t submit(std::span<const std::int32_t> prompt, tape_request request = {}) {
    request.struct_size = sizeof request;
    request.prompt = prompt.data();
    request.prompt_count = prompt.size();
    return detail::get<std::uint64_t>(tape_scheduler_submit, handle(), &request);
  }
  void cancel(std::uint64_t request) { check(tape_scheduler_cancel(handle(), request)); }

  /// The events last until this thread's next step or description.
  std::span<const tape_event_info* const> step() {
    const tape_event_info* const* events = nullptr;
    const auto count = detail::get<std::size_t>(tape_scheduler_step, handle(), &events);
    return {events, count};
  }
  tape_scheduler_info info() const {
    return *detail::get<const tape_scheduler_info*>(tape_scheduler_describe, handle());
  }
};

class Program : public detail::Owner<tape_program, tape_program_destroy> {
 public:
  using Owner::Owner;

  void run(const std::string& function = "") { check(tape_program_run(handle(), function.c_str())); }
  void record(const std::string& function, const std::string& path) const {
    check(tape_program_record(handle(), function.c_str(), path.c_str()));
  }
  /// The engine's name for one of this program's tensors.
  std::string tensor_name(const std::string& name) const {
    return detail::get<const char*>(tape_program_tensor_name, handle(), name.c_str());
  }
  std::string scope() const { return detail::get<const char*>(tape_program_scope, handle()); }
  Executable prepare(const std::string& function = "") {
    return Executable(detail::get<tape_executable>(tape_executable_prepare, handle(), function.c_str()));
  }
  /// `options.struct_size` need not be set.
  Ring start_ring(const std::string& function = "", tape_ring_options options = {}) {
    options.struct_size = sizeof options;
    return Ring(detail::get<tape_ring>(tape_ring_start, handle(), function.c_str(), &options));
  }

  /// `options.struct_size` need not be set.
  Scheduler schedule(tape_scheduler_options options = {}) {
    options.struct_size = sizeof options;
    return Scheduler(detail::get<tape_scheduler>(tape_scheduler_create, handle(), &options));
  }

  std::vector<FunctionInfo> functions() const {
    const tape_function_info* const* functions = nullptr;
    const auto count = detail::get<std::size_t>(tape_program_functions, handle(), &functions);
    std::vector<FunctionInfo> all;
    for (const tape_function_info* each : std::span(functions, count)) {
      all.push_back({each->name, detail::copied(each->inputs, each->input_count),
                     detail::copied(each->outputs, each->output_count)});
    }
    return all;
  }

  tape_memory_info memory(const std::string& function = "",
                          const std::vector<std::pair<std::string, std::int64_t>>& dimensions = {}) const {
    std::vector<const char*> names;
    Shape values;
    for (const auto& [name, value] : dimensions) {
      names.push_back(name.c_str());
      values.push_back(value);
    }
    return *detail::get<const tape_memory_info*>(tape_program_memory, handle(), function.c_str(),
                                                 names.data(), values.data(), names.size());
  }
};

class Module : public detail::Owner<tape_module, tape_module_unload> {
 public:
  using Owner::Owner;

  const tape_module_info& info() const {
    return *detail::get<const tape_module_info*>(tape_module_describe, handle());
  }
  const tape_kernel_info& kernel(const std::string& entry) const {
    return *detail::get<const tape_kernel_info*>(tape_kernel_describe, handle(), entry.c_str());
  }

  /// A string names a tensor, and anything else is passed by value.
  template <typename... Arguments>
  void launch(const std::string& entry, const tape_launch& shape, const Arguments&... arguments) {
    launch_with(entry, shape, {argument(terminated(arguments))...}, nullptr);
  }

  /// Launches, waits, and gives the kernel's own time in milliseconds.
  template <typename... Arguments>
  double time(const std::string& entry, const tape_launch& shape, const Arguments&... arguments) {
    double milliseconds = 0;
    launch_with(entry, shape, {argument(terminated(arguments))...}, &milliseconds);
    return milliseconds;
  }

  void register_kernel(const std::string& entry, const std::string& name,
                       tape_launch_planner planner = nullptr, void* context = nullptr) {
    check(tape_kernel_register(handle(), entry.c_str(), name.c_str(), planner, context));
  }

 private:
  /// A view of text need not end in a zero, so text is copied.
  template <typename T>
  static decltype(auto) terminated(const T& value) {
    if constexpr (std::is_convertible_v<T, std::string_view>) {
      return std::string(std::string_view(value));
    } else {
      return std::as_const(value);
    }
  }

  static tape_argument argument(const std::string& tensor) { return {tensor.c_str(), nullptr, 0}; }
  template <typename T>
  static tape_argument argument(const T& value) {
    return {nullptr, &value, sizeof value};
  }

  void launch_with(const std::string& entry, const tape_launch& shape,
                   std::initializer_list<tape_argument> passed, double* milliseconds) {
    check(tape_kernel_launch(handle(), entry.c_str(), &shape, passed.begin(), passed.size(), milliseconds));
  }
};

class Engine : public detail::Owner<tape_engine, tape_engine_dispose> {
 public:
  using Owner::Owner;

  /// `options.struct_size` need not be set.
  explicit Engine(const std::string& device = "auto", tape_engine_options options = {})
      : Owner(detail::get<tape_engine>(tape_engine_create, device.c_str(),
                                       &(options.struct_size = sizeof options, options))) {}

  Engine fork() const { return Engine(detail::get<tape_engine>(tape_engine_fork, handle())); }
  const tape_engine_info& info() const {
    return *detail::get<const tape_engine_info*>(tape_engine_describe, handle());
  }
  void set_stream(void* stream) { check(tape_engine_set_stream(handle(), stream)); }
  void synchronize() { check(tape_engine_synchronize(handle())); }
  void cancel() { check(tape_engine_cancel(handle())); }
  /// `ranks.struct_size` need not be set.
  void set_ranks(tape_ranks ranks) {
    ranks.struct_size = sizeof ranks;
    check(tape_engine_set_ranks(handle(), &ranks));
  }
  void set_share(std::int64_t first, std::int64_t count, std::int64_t total) {
    check(tape_engine_set_share(handle(), first, count, total));
  }
  void set_printer(tape_reporter printer, void* context = nullptr) {
    check(tape_engine_set_printer(handle(), printer, context));
  }

  Program load(const std::string& path, const std::string& weights = "") {
    return Program(
        detail::get<tape_program>(tape_program_load, handle(), path.c_str(), detail::or_null(weights)));
  }
  Program load(std::span<const std::byte> tape, const std::string& weights = "") {
    return Program(detail::get<tape_program>(tape_program_load_bytes, handle(), tape.data(), tape.size(),
                                             detail::or_null(weights)));
  }
  /// `options.struct_size` need not be set. With `options.data`, `path` is not used.
  Program load_with(const std::string& path, tape_load_options options) {
    options.struct_size = sizeof options;
    return Program(detail::get<tape_program>(tape_program_load_with, handle(), path.c_str(), &options));
  }
  Module load_module(const std::string& name, std::string_view code, std::int32_t format = TAPE_SOURCE) {
    return Module(
        detail::get<tape_module>(tape_module_load, handle(), name.c_str(), format, code.data(), code.size()));
  }

  void allocate(const std::string& name, tape_dtype dtype, const Shape& shape) {
    check(tape_tensor_create(handle(), name.c_str(), dtype, shape.size(), shape.data(), nullptr, 0));
  }

  /// Makes or replaces a tensor from a span, a vector or an array.
  template <std::ranges::contiguous_range Values>
  void set(const std::string& name, const Shape& shape, const Values& values) {
    const std::span view(std::ranges::data(values), std::ranges::size(values));
    // Null would ask for zeros, whatever the shape.
    const void* data = view.empty() ? static_cast<const void*>(this) : view.data();
    check(tape_tensor_create(handle(), name.c_str(), dtype_of<std::ranges::range_value_t<Values>>(),
                             shape.size(), shape.data(), data, view.size_bytes()));
  }

  template <typename T>
  std::vector<T> get(const std::string& name) const {
    std::vector<T> values(typed<T>(name).bytes / sizeof(T));
    read(name, values);
    return values;
  }

  template <std::ranges::contiguous_range Values>
  void write(const std::string& name, const Values& values, std::int64_t offset = 0,
             std::uint32_t flags = 0) {
    const std::span view(std::ranges::data(values), std::ranges::size(values));
    check(tape_tensor_write(handle(), typed<std::ranges::range_value_t<Values>>(name).name, offset,
                            view.data(), view.size_bytes(), flags));
  }

  template <std::ranges::contiguous_range Values>
  void read(const std::string& name, Values&& values, std::int64_t offset = 0,
            std::uint32_t flags = 0) const {
    const std::span view(std::ranges::data(values), std::ranges::size(values));
    check(tape_tensor_read(handle(), typed<std::ranges::range_value_t<Values>>(name).name, offset,
                           view.data(), view.size_bytes(), flags));
  }

  TensorInfo describe(const std::string& name) const {
    const auto* info = detail::get<const tape_tensor_info*>(tape_tensor_describe, handle(), name.c_str());
    return detail::copied(&info, 1)[0];
  }

  std::vector<TensorInfo> tensors() const {
    const tape_tensor_info* const* all = nullptr;
    const auto count = detail::get<std::size_t>(tape_tensor_list, handle(), &all);
    return detail::copied(all, count);
  }

  void free(const std::string& name) { check(tape_tensor_free(handle(), name.c_str())); }
  void copy(const std::string& to, const std::string& from, std::uint32_t flags = 0) {
    check(tape_tensor_copy(handle(), to.c_str(), from.c_str(), flags));
  }
  void swap_tensors(const std::string& left, const std::string& right) {
    check(tape_tensor_swap(handle(), left.c_str(), right.c_str()));
  }
  void convert(const std::string& name, tape_dtype dtype) {
    check(tape_tensor_convert(handle(), name.c_str(), dtype));
  }

  /// With no `high`, the range is plus or minus `low`.
  void fill_uniform(const std::string& name, std::uint64_t seed, double low,
                    std::optional<double> high = {}) {
    check(tape_tensor_fill_uniform(handle(), name.c_str(), high ? low : -low, high.value_or(low), seed));
  }
  void fill_normal(const std::string& name, std::uint64_t seed, double mean = 0, double deviation = 1) {
    check(tape_tensor_fill_normal(handle(), name.c_str(), mean, deviation, seed));
  }

  void save_tensors(const std::string& path) const {
    check(tape_tensor_save(handle(), path.c_str(), nullptr, 0));
  }
  void load_tensors(const std::string& path) { check(tape_tensor_load(handle(), path.c_str())); }

  /// Gives whether the tensor had to be copied.
  bool bind(const std::string& name, DLManagedTensor* tensor) {
    return detail::get<std::int32_t>(tape_tensor_bind, handle(), name.c_str(), tensor) != 0;
  }
  DLManagedTensor* export_tensor(const std::string& name) {
    return detail::get<DLManagedTensor*>(tape_tensor_export, handle(), name.c_str());
  }

 private:
  template <typename T>
  const tape_tensor_info& typed(const std::string& name) const {
    const auto* info = detail::get<const tape_tensor_info*>(tape_tensor_describe, handle(), name.c_str());
    return info->dtype == dtype_of<T>()
               ? *info
               : throw Error(TAPE_BAD_INPUT, "the tensor '" + name + "' has another element type");
  }
};

}  // namespace v1
}  // namespace tape
