// The part of tapevm that must be compiled. Every call into Tape releases the GIL: a DLPack deleter that
// needs it may run inside any of them.
#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "calls.h"
#include "schedulers.h"
#include "tape/builder.hpp"

namespace nb = nanobind;

namespace {

using tapevm::Released;
using Strings = std::vector<std::string>;
using Description = std::tuple<std::string, int, tape::Shape>;
constexpr const char* kCapsuleName = "dltensor";

/// An exported tensor, which any number of consumers may share.
struct Exported {
  std::shared_ptr<DLManagedTensor> tensor;

  nb::object capsule() const {
    struct Share {
      DLManagedTensor managed;
      std::shared_ptr<DLManagedTensor> owner;
    };
    auto* share = new Share{*tensor, tensor};
    share->managed.manager_ctx = share;
    share->managed.deleter = [](DLManagedTensor* self) { delete static_cast<Share*>(self->manager_ctx); };
    return nb::steal(PyCapsule_New(&share->managed, kCapsuleName, [](PyObject* unused) {
      // A consumer renames the capsule when it takes the tensor.
      if (PyCapsule_IsValid(unused, kCapsuleName) != 0) {
        auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(unused, kCapsuleName));
        managed->deleter(managed);
      }
    }));
  }
};

bool bind(tape::Engine& engine, const std::string& name, nb::handle capsule) {
  auto* tensor = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  if (tensor == nullptr || PyCapsule_SetName(capsule.ptr(), "used_dltensor") != 0) {
    throw nb::python_error();
  }
  const Released released;
  return engine.bind(name, tensor);
}

std::vector<const char*> null_terminated(const Strings& strings) {
  std::vector<const char*> pointers;
  for (const std::string& text : strings) {
    pointers.push_back(text.c_str());
  }
  pointers.push_back(nullptr);
  return pointers;
}

void append_line(void* lines, const char* line) { static_cast<Strings*>(lines)->emplace_back(line); }

/// Collects what this thread's calls into Tape print while it lives, for when the GIL is held again.
class Printed {
 public:
  Printed() { current = &lines_; }
  Printed(const Printed&) = delete;
  Printed& operator=(const Printed&) = delete;
  ~Printed() { current = nullptr; }

  static void add(void* /*context*/, const char* line) {
    if (current != nullptr) {
      current->emplace_back(line);
    }
  }

  /// Through Python's print(), so that it follows sys.stdout.
  void show() const {
    for (const std::string& line : lines_) {
      nb::print(
          nb::steal(PyUnicode_DecodeUTF8(line.data(), static_cast<Py_ssize_t>(line.size()), "replace")));
    }
  }

 private:
  static inline thread_local Strings* current = nullptr;
  Strings lines_;
};

/// Each of these two also gives what `partial` left out.
std::pair<nb::bytes, Strings> compile(const std::string& path, const std::optional<std::string>& text,
                                      const std::string& weights, const std::string& config,
                                      const Strings& settings, const Strings& bounds, bool partial,
                                      const std::string& quantize, const std::string& constants) {
  std::vector<std::byte> bytes;
  Strings lines;
  const Printed printed;
  try {
    const Released released;
    bytes = tape::compile(path, {0, text ? text->c_str() : nullptr, tape::detail::or_null(weights),
                                 tape::detail::or_null(config), null_terminated(settings).data(),
                                 null_terminated(bounds).data(), 0, 0, partial ? 1 : 0, append_line, &lines,
                                 quantize.c_str(), Printed::add, nullptr, tape::detail::or_null(constants)});
  } catch (const tape::Error&) {
    printed.show();
    throw;
  }
  printed.show();
  return {nb::bytes(bytes.data(), bytes.size()), lines};
}

std::string aten_ops() {
  std::vector<std::byte> text;
  tape::detail::check_compiler(tape_aten_ops(tape::detail::append_bytes, &text));
  return {reinterpret_cast<const char*>(text.data()), text.size()};
}

std::pair<tape::Program, Strings> load(tape::Engine& engine, const std::string& path, const nb::bytes& tape,
                                       const std::string& weights, const std::optional<std::string>& scope,
                                       bool partial) {
  Strings lines;
  const tape_load_options options{0,
                                  path.empty() ? tape.data() : nullptr,
                                  tape.size(),
                                  tape::detail::or_null(weights),
                                  scope ? scope->c_str() : nullptr,
                                  partial ? 1 : 0,
                                  append_line,
                                  &lines};
  const Released released;
  tape::Program program = engine.load_with(path, options);
  return {std::move(program), lines};
}

void run(tape::Program& program, const std::string& function, std::uintptr_t cancel_flag,
         bool is_interruptible) {
  auto* flag = std::bit_cast<volatile std::uint8_t*>(cancel_flag);
  tape_status status = TAPE_OK;
  const Printed printed;
  {
    const Released released(flag);
    std::optional<tapevm::CancelOnInterrupt> interrupt;
    if (is_interruptible) {
      interrupt.emplace(flag);
    }
    status = tape_program_run(program.handle(), function.c_str());
  }
  if (PyErr_CheckSignals() != 0) {
    throw nb::python_error();
  }
  printed.show();
  tape::check(status);
}

/// `texts` are the device, function, inputs, expected, weights, HTML report, reproducer and quantisation.
std::string verify(const std::string& path, const Strings& texts, const Strings& dimensions,
                   const Strings& settings, std::uint64_t seed, double rtol, double atol, int steps,
                   bool tf32, bool partial) {
  const auto text = [&](std::size_t index) { return tape::detail::or_null(texts.at(index)); };
  const std::vector<const char*> constants = null_terminated(settings);
  tape_compile_options source{};
  source.struct_size = sizeof source;
  source.weights = text(4);
  source.settings = constants.data();
  source.partial = partial ? 1 : 0;
  source.quantize = text(7);
  return tape::verify_file(
             path, {0, text(0), text(1), text(2), text(3), text(4), null_terminated(dimensions).data(),
                    &source, text(5), text(6), seed, rtol, atol, steps, tf32 ? 1 : 0, partial ? 1 : 0})
      .json;
}

std::vector<Description> described(const std::vector<tape::TensorInfo>& tensors) {
  std::vector<Description> all;
  for (const tape::TensorInfo& tensor : tensors) {
    all.emplace_back(tensor.name, tensor.dtype, tensor.shape);
  }
  return all;
}

auto functions_of(const tape::Program& program) {
  std::vector<std::tuple<std::string, std::vector<Description>, std::vector<Description>>> all;
  for (const tape::FunctionInfo& function : program.functions()) {
    all.emplace_back(function.name, described(function.inputs), described(function.outputs));
  }
  return all;
}

auto devices() {
  const tape_device_info* const* list = nullptr;
  std::size_t count = 0;
  tape::check(tape_device_list(&list, &count));
  std::vector<
      std::tuple<std::string, std::string, std::string, std::string, std::string, std::string, std::int64_t>>
      all;
  for (const tape_device_info* each : std::span(list, count)) {
    all.emplace_back(each->id, each->name, each->architecture, each->driver, each->uuid, each->problem,
                     each->memory_bytes);
  }
  return all;
}

nb::dict ring_info(const tape::Ring& ring) {
  const tape_ring_info& info = ring.info();
  nb::dict all;
  all["capacity"] = info.capacity;
  all["valid"] = info.valid != 0;
  all["paused"] = info.paused != 0;
  all["parked"] = info.parked != 0;
  all["sent"] = info.sent;
  all["answered"] = info.answered;
  all["received"] = info.received;
  all["refused"] = info.refused;
  all["wakes"] = info.wakes;
  all["median_us"] = info.median_us;
  all["p99_us"] = info.p99_us;
  all["entry"] = info.entry;
  all["target"] = info.target;
  all["intermediate"] = info.intermediate;
  all["compiled_at_unix_ms"] = info.compiled_at_unix_ms;
  all["compile_ms"] = info.compile_ms;
  all["blocks"] = info.blocks;
  all["shared_bytes"] = info.shared_bytes;
  return all;
}

void add_rings(nb::module_& module) {
  using std::chrono::microseconds;
  const nb::call_guard<Released> released;
  nb::class_<tape::Ring>(module, "Ring")
      .def("send",
           [](tape::Ring& self, const nb::bytes& request, std::int64_t timeout) {
             const std::span bytes(request.c_str(), request.size());
             const Released sending;
             return self.send(bytes, microseconds(timeout));
           })
      .def(
          "receive",
          [](tape::Ring& self, std::uintptr_t address, std::size_t bytes, std::int64_t timeout) {
            return self.receive(std::span(std::bit_cast<std::byte*>(address), bytes), microseconds(timeout));
          },
          released)
      .def("pause", &tape::Ring::pause, released)
      .def("resume", &tape::Ring::resume, released)
      .def(
          "stop", [](tape::Ring& self) { tape_ring_stop(self.handle()); }, released)
      .def("info", ring_info)
      .def("signature", [](const tape::Ring& self) {
        const tape_function_info& function = *self.info().function;
        return std::tuple(described(tape::detail::copied(function.inputs, function.input_count)),
                          described(tape::detail::copied(function.outputs, function.output_count)));
      });
}

}  // namespace

NB_MODULE(_native, module) {
  using tape::Engine;
  const nb::call_guard<Released> released;
  const nb::exception<tape::Error> error(module, "Error", PyExc_RuntimeError);
  module.def("version", tape_version)
      .def("compile", compile, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg())
      .def("aten_ops", aten_ops, released)
      .def("end_calls", tapevm::end_calls)
      .def("verify", verify, released)
      .def("devices", devices, released);

  nb::class_<Exported>(module, "Exported")
      .def("capsule", &Exported::capsule)
      .def("device", [](const Exported& self) {
        return std::tuple<int, int>(self.tensor->dl_tensor.device.device_type,
                                    self.tensor->dl_tensor.device.device_id);
      });

  add_rings(module);
  tapevm::add_schedulers(module);
  nb::class_<tape::Program>(module, "Program")
      .def(
          "start_ring",
          [](tape::Program& self, const std::string& function, std::int32_t capacity, std::int32_t idle_ms) {
            return self.start_ring(function, {0, capacity, idle_ms});
          },
          released)
      .def("run", run)
      .def("tensor_name", &tape::Program::tensor_name, released)
      .def("scope", &tape::Program::scope, released)
      .def("record", &tape::Program::record, released)
      .def("functions", functions_of, released)
      .def(
          "destroy", [](tape::Program& self) { tape_program_destroy(self.handle()); }, released);

  nb::class_<Engine>(module, "Engine")
      .def("__init__",
           [](Engine* self, const std::string& device, std::uint64_t seed, std::int64_t memory_limit,
              int threads, bool tf32, std::int64_t time_limit_ms) {
             const Released starting;
             new (self) Engine(
                 device, {0, seed, memory_limit, threads, tf32 ? 1 : 0, 0, nullptr, nullptr, time_limit_ms});
             self->set_printer(Printed::add);
           })
      .def("fork", &Engine::fork, released)
      .def(
          "dispose", [](Engine& self) { tape_engine_dispose(self.handle()); }, released)
      .def(
          "device", [](const Engine& self) { return std::string(self.info().device->id); }, released)
      .def(
          "stream", [](const Engine& self) { return reinterpret_cast<std::uintptr_t>(self.info().stream); },
          released)
      .def(
          "cancel_flag",
          [](const Engine& self) { return reinterpret_cast<std::uintptr_t>(self.info().cancel_flag); },
          released)
      .def("cancel", &Engine::cancel)
      .def(
          "set_stream",
          [](Engine& self, std::uintptr_t stream) { self.set_stream(std::bit_cast<void*>(stream)); },
          released)
      .def(
          "set_ranks",
          [](Engine& self, std::uintptr_t mpi, std::uintptr_t nccl, int rank, int ranks, bool force) {
            self.set_ranks(
                {0, std::bit_cast<void*>(mpi), std::bit_cast<void*>(nccl), rank, ranks, force ? 1 : 0});
          },
          released)
      .def("set_share", &Engine::set_share, released)
      .def("synchronize", &Engine::synchronize, released)
      .def("load", load, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("bind", bind)
      .def(
          "export",
          [](Engine& self, const std::string& name) {
            return Exported{{self.export_tensor(name), [](DLManagedTensor* held) { held->deleter(held); }}};
          },
          released)
      .def(
          "read",
          [](Engine& self, const std::string& name, std::uintptr_t address, std::size_t bytes) {
            tape::check(
                tape_tensor_read(self.handle(), name.c_str(), 0, std::bit_cast<void*>(address), bytes, 0));
          },
          released)
      .def(
          "describe",
          [](const Engine& self, const std::string& name) { return described({self.describe(name)})[0]; },
          released)
      .def(
          "tensors", [](const Engine& self) { return described(self.tensors()); }, released)
      .def(
          "copy", [](Engine& self, const std::string& to, const std::string& from) { self.copy(to, from); },
          released)
      .def("swap", &Engine::swap_tensors, released)
      .def("convert", &Engine::convert, released)
      .def("free", &Engine::free, released)
      .def("save_tensors", &Engine::save_tensors, released)
      .def("load_tensors", &Engine::load_tensors, released);
}
