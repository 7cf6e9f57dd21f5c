#include "ops/collectives/mpi.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>

#include "base/shared_library.h"

namespace tape {
namespace {

/// In Open MPI's binary interface every handle is a pointer, and the predefined ones are exported objects. So
/// the build needs none of its headers.
struct Mpi {
  using Handle = void*;
  static constexpr int kThreadSerialized = 2;
  static constexpr int kSharesMemory = 0;
  static constexpr std::uintptr_t kInPlace = 1;

  /// An executable that names such an object holds a copy of it, which is then the one that the library uses.
  Handle object(const std::string& name) const {
    const std::string symbol = "ompi_mpi_" + name;
    Handle copied = dlsym(RTLD_DEFAULT, symbol.c_str());
    return copied != nullptr ? copied : library.imported(symbol.c_str()).address;
  }

  SharedLibrary library{"Open MPI", "libmpi.so.40"};
  int (*start)(int*, char***, int, int*) = library.imported("MPI_Init_thread");
  int (*started)(int*) = library.imported("MPI_Initialized");
  int (*finish)() = library.imported("MPI_Finalize");
  int (*finished)(int*) = library.imported("MPI_Finalized");
  int (*error_text)(int, char*, int*) = library.imported("MPI_Error_string");
  int (*rank)(Handle, int*) = library.imported("MPI_Comm_rank");
  int (*size)(Handle, int*) = library.imported("MPI_Comm_size");
  int (*copy)(Handle, Handle*) = library.imported("MPI_Comm_dup");
  int (*split)(Handle, int, int, Handle, Handle*) = library.imported("MPI_Comm_split_type");
  int (*release)(Handle*) = library.imported("MPI_Comm_free");
  int (*on_error)(Handle, Handle) = library.imported("MPI_Comm_set_errhandler");
  int (*all_reduce)(void*, void*, int, Handle, Handle, Handle) = library.imported("MPI_Allreduce");
  int (*broadcast)(void*, int, Handle, int, Handle) = library.imported("MPI_Bcast");
  int (*all_gather)(const void*, int, Handle, void*, int, Handle, Handle) = library.imported("MPI_Allgather");
};

const Mpi& mpi() {
  static const Mpi kLibrary;
  return kLibrary;
}

void check_mpi(int result, std::string_view action) {
  if (result != 0) {
    std::array<char, 1024> text{};
    int length = 0;
    mpi().error_text(result, text.data(), &length);
    fail(ErrorCode::Device, "MPI cannot {}; another rank may have ended: {}", action, text.data());
  }
}

int number_from(int (*query)(Mpi::Handle, int*), Mpi::Handle communicator) {
  int number = 0;
  check_mpi(query(communicator, &number), "describe the ranks");
  return number;
}

bool is_running() {
  int started = 0;
  int finished = 0;
  return mpi().started(&started) == 0 && mpi().finished(&finished) == 0 && started != 0 && finished == 0;
}

class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(Mpi::Handle given, void* nccl)
      : Communicator(number_from(mpi().rank, given), number_from(mpi().size, given), nccl) {
    check_mpi(mpi().copy(given, &own_), "copy a communicator");
    mpi().on_error(own_, mpi().object("errors_return"));
  }
  MpiCommunicator(const MpiCommunicator&) = delete;
  MpiCommunicator& operator=(const MpiCommunicator&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded the library.
  ~MpiCommunicator() override {
    if (is_running()) {
      mpi().release(&own_);
    }
  }

  void sum(Target values, DType type) override {
    const std::string bits = std::to_string(8 * bytes_of(type));
    Mpi::Handle element = mpi().object(type == DType::F32   ? "float"
                                       : type == DType::F64 ? "double"
                                                            : "uint" + bits + "_t");
    in_pieces(values, [&](Target piece) {
      check_mpi(mpi().all_reduce(std::bit_cast<void*>(Mpi::kInPlace), piece.data(),
                                 static_cast<int>(std::ssize(piece) / bytes_of(type)), element, sum_, own_),
                "sum over the ranks");
    });
  }

  void broadcast(Target bytes, int root) override {
    in_pieces(bytes, [&](Target piece) {
      check_mpi(mpi().broadcast(piece.data(), static_cast<int>(piece.size()), byte_, root, own_),
                "broadcast");
    });
  }

  void gather(Target all, Source own) override {
    if (own.size() > kMostBytes) {
      fail(ErrorCode::BadInput, "all_gather takes up to {} bytes from each rank, not {}", kMostBytes,
           own.size());
    }
    const auto size = static_cast<int>(own.size());
    check_mpi(mpi().all_gather(own.data(), size, byte_, all.data(), size, byte_, own_),
              "gather from the ranks");
  }

 private:
  /// MPI's counts are ints.
  static constexpr std::size_t kMostBytes = std::size_t{1} << 30U;

  template <typename Work>
  static void in_pieces(Target bytes, const Work& work) {
    for (; !bytes.empty(); bytes = bytes.subspan(std::min(bytes.size(), kMostBytes))) {
      work(bytes.first(std::min(bytes.size(), kMostBytes)));
    }
  }

  Mpi::Handle own_ = nullptr;
  Mpi::Handle sum_ = mpi().object("op_sum");
  Mpi::Handle byte_ = mpi().object("byte");
};

const char* variable(const char* name) { return std::getenv(name); }  // NOLINT(concurrency-mt-unsafe)

/// If a launcher started more processes than MPI has joined, each would train alone, and all would write one
/// checkpoint. The first of these variables that is set has their count.
void require_all_joined(int ranks) {
  for (const char* name :
       {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}) {
    if (const char* count = variable(name)) {
      if (std::strtol(count, nullptr, 10) > ranks) {
        fail(ErrorCode::BadInput,
             "{} says that there are {} processes, but Open MPI has not joined them; start them with its "
             "mpirun "
             "or with srun --mpi=pmix, or set {}=1 to train alone",
             name, count, name);
      }
      return;
    }
  }
}

}  // namespace

std::shared_ptr<Communicator> mpi_communicator(void* communicator, void* nccl) {
  if (!is_running()) {
    fail(ErrorCode::BadInput, "Open MPI is not running in this process; call MPI_Init first");
  }
  return std::make_shared<MpiCommunicator>(communicator, nccl);
}

bool MpiJob::is_launched() {
  const bool launched = variable("OMPI_COMM_WORLD_SIZE") != nullptr || variable("PMIX_RANK") != nullptr;
  if (!launched) {
    require_all_joined(1);
  }
  return launched;
}

MpiJob::MpiJob() {
  int provided = 0;
  check_mpi(mpi().start(nullptr, nullptr, Mpi::kThreadSerialized, &provided), "start");
  Mpi::Handle everyone = mpi().object("comm_world");
  world_ = mpi_communicator(everyone);
  require_all_joined(world_->ranks());
  Mpi::Handle machine = nullptr;
  check_mpi(mpi().split(everyone, Mpi::kSharesMemory, 0, mpi().object("info_null"), &machine),
            "find this machine's ranks");
  local_rank_ = number_from(mpi().rank, machine);
  mpi().release(&machine);
}

void MpiJob::finish() {
  world_.reset();
  check_mpi(mpi().finish(), "finish");
}

}  // namespace tape
