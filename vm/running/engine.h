// A device, its named tensors, and what all the tapes that run on it share. One thread uses an engine
// at a time; only cancel() may be called from another. It must outlive its programs and plans.
#pragma once

#include <atomic>
#include <future>
#include <thread>

#include "ops/collectives/communicator.h"
#include "ops/user_kernels.h"
#include "vm/planning/symbols.h"
#include "vm/tensors/tensor_names.h"
#include "vm/tensors/tensor_store.h"

namespace tape {

struct RegisteredKernel {
  std::shared_ptr<UserKernel> kernel;
  /// Given the shape of the result.
  std::function<LaunchShape(const Shape&)> plan = one_thread_each;
};

class Engine {
 public:
  /// `seed` decides first values and the random stream of the tapes that are loaded.
  explicit Engine(std::unique_ptr<Device> device, std::uint64_t seed = 0);

  Device& device() { return *device_; }
  TensorStore& store() { return store_; }
  TensorNames& names() { return names_; }
  std::uint64_t seed() const { return seed_; }

  /// Waits for all work. If a run has faulted, this throws, naming the op, and clears the fault. Until
  /// then no run changes state.
  void synchronize();

  /// Ends the current run early, or the next one: synchronize() then throws ErrorCode::Cancelled. The CPU
  /// stops at once, and a GPU at the next turn of a loop.
  void cancel() { *cancelled_ = true; }
  /// Setting it cancels. It may outlive the engine.
  const std::shared_ptr<std::atomic<bool>>& cancel_flag() const { return cancelled_; }

  /// Waits for all work before something is freed. A failed device has none, so this does not throw.
  void drain();

  /// What is prepared from now on runs `kernel` for calls of the functions that name it.
  void register_kernel(const std::string& name, RegisteredKernel kernel);
  void unregister_kernel(const UserKernel& kernel);
  const RegisteredKernel* registered_kernel(const std::string& name) const;

  /// What is prepared from now on runs its collectives among these ranks, even if there is only one. Null
  /// ends that. All the ranks must call this.
  void set_communicator(std::shared_ptr<Communicator> communicator);
  const std::shared_ptr<Communicator>& communicator() const { return communicator_; }
  bool device_runs_collectives() const { return device_runs_collectives_; }
  /// Without one, every rank is taken to have as many samples as this one's first input has rows.
  void set_share(std::optional<Share> share);
  RankPlace rank_place() const;

  /// What is prepared from now on gives `printer` each line that it prints. Without one, printing costs
  /// nothing but the values.
  using Printer = std::function<void(const std::string&)>;
  void set_printer(Printer printer) {
    printer_ = std::move(printer);
    ++plans_version_;
  }
  const Printer& printer() const { return printer_; }

  /// Changes when plans that were prepared before should not be given out again.
  std::uint64_t plans_version() const { return plans_version_; }

  // The rest is for plans.

  /// The number that a Check at `location` reports to this engine.
  std::uint64_t fault_site(const Location& location);
  Placement fault_record() const { return {fault_.get(), 0}; }
  void expect_faults() { may_have_faulted_ = true; }
  /// How often synchronize() has reported a fault or a cancellation.
  std::uint64_t failed_runs() const { return failed_runs_; }
  /// Temporaries do not outlast a run, so all plans share one arena, which grows to the largest.
  const std::shared_ptr<Memory>& arena(Bytes at_least);
  /// Changes whenever something that a plan is bound to may have moved.
  std::uint64_t layout_version() const { return store_.version() + arena_version_; }

 private:
  void clear_fault();

  std::unique_ptr<Device> device_;
  TensorStore store_;
  TensorNames names_{store_};
  std::uint64_t seed_;
  std::shared_ptr<Memory> fault_;
  std::vector<Location> sites_;
  std::map<Location, std::uint64_t> site_numbers_;
  bool may_have_faulted_ = false;
  std::uint64_t failed_runs_ = 0;
  std::shared_ptr<Memory> arena_;
  std::uint64_t arena_version_ = 0;
  std::shared_ptr<std::atomic<bool>> cancelled_;
  std::map<std::string, RegisteredKernel> kernels_;
  std::shared_ptr<Communicator> communicator_;
  bool device_runs_collectives_ = false;
  std::optional<Share> share_;
  Printer printer_;
  std::uint64_t plans_version_ = 0;
};

/// Cancels the engine if it lasts for `seconds`. 0 is no limit.
class Deadline {
 public:
  Deadline(Engine& engine, double seconds);
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
  ~Deadline();

 private:
  /// A run with no limit allocates nothing.
  std::optional<std::promise<void>> ended_;
  std::thread watcher_;
};

}  // namespace tape
