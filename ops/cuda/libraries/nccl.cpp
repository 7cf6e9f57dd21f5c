#include "ops/cuda/libraries/nccl.h"

#include "ops/cuda/runtime/toolkit.h"
#include "ops/definitions/composites/collectives.h"

namespace tape::cuda {
namespace {

/// NCCL 2's binary interface, which is stable. A CUDA Toolkit does not come with its header.
struct NcclLibrary {
  using Id = std::array<std::byte, 128>;
  struct PassedId {
    Id bytes;
  };
  enum Type : int { U8 = 1, U32 = 3, U64 = 5, F32 = 7, F64 = 8 };
  static constexpr int kSum = 0;

  SharedLibrary library = toolkit_library("nccl", "2");
  const char* (*error_text)(int) = library.imported("ncclGetErrorString");
  int (*version)(int*) = library.imported("ncclGetVersion");
  int (*make_id)(PassedId*) = library.imported("ncclGetUniqueId");
  int (*join)(void**, int, PassedId, int) = library.imported("ncclCommInitRank");
  int (*abort)(void*) = library.imported("ncclCommAbort");
  int (*count)(void*, int*) = library.imported("ncclCommCount");
  int (*own_rank)(void*, int*) = library.imported("ncclCommUserRank");
  int (*begin_group)() = library.imported("ncclGroupStart");
  int (*end_group)() = library.imported("ncclGroupEnd");
  int (*all_reduce)(void*, void*, std::size_t, int, int, void*, CUstream) = library.imported("ncclAllReduce");
  int (*broadcast)(void*, void*, std::size_t, int, int, void*, CUstream) = library.imported("ncclBroadcast");
  int (*all_gather)(void*, void*, std::size_t, int, void*, CUstream) = library.imported("ncclAllGather");
};

const NcclLibrary& nccl() {
  static const NcclLibrary kLibrary;
  return kLibrary;
}

void check_nccl(int result) {
  if (result != 0) {
    fail(ErrorCode::Device, "NCCL failed: {}", nccl().error_text(result));
  }
}

class NcclLauncher final : public Launcher {
 public:
  NcclLauncher(std::shared_ptr<void> communicator, const Composite& collective, const Block& block)
      : communicator_(std::move(communicator)), kind_(CollectiveSettings::of(collective).kind) {
    root_ = CollectiveSettings::of(collective).root;
    for (std::size_t index = 0; index < collective.inputs.size(); ++index) {
      const View& input = collective.inputs[index];
      const DType type = block.buffers[input.buffer].type;
      const auto offset_of = [&](const View& view) {
        return view.offset.evaluate(block.symbols) * bytes_of(type);
      };
      tensors_.push_back({type,
                          count_of(evaluate(input.shape, block.symbols)),
                          {input.buffer, collective.outputs[index].buffer},
                          {offset_of(input), offset_of(collective.outputs[index])}});
    }
  }

  Bytes workspace() const override { return 0; }

  void bind(const Bindings& bindings, Placement /*workspace*/) override {
    for (Tensor& tensor : tensors_) {
      tensor.from = as_pointer(address_of(bindings.buffers[tensor.buffers[0]]) + tensor.offsets[0]);
      tensor.to = as_pointer(address_of(bindings.buffers[tensor.buffers[1]]) + tensor.offsets[1]);
    }
  }

  /// As a group, a bucket's tensors share one kernel.
  void enqueue(CUstream stream) override {
    check_nccl(nccl().begin_group());
    int result = 0;
    for (const Tensor& tensor : tensors_) {
      result = result != 0 || tensor.count == 0 ? result : start(tensor, stream);
    }
    const int ended = nccl().end_group();
    check_nccl(result != 0 ? result : ended);
  }

 private:
  struct Tensor {
    DType type;
    std::int64_t count;
    /// The input's, and the output's.
    std::array<BufferId, 2> buffers;
    std::array<Bytes, 2> offsets;
    void* from = nullptr;
    void* to = nullptr;
  };

  int start(const Tensor& tensor, CUstream stream) const {
    const auto bytes = static_cast<std::size_t>(tensor.count * bytes_of(tensor.type));
    if (kind_ == CollectiveSettings::Kind::Broadcast) {
      return nccl().broadcast(tensor.from, tensor.to, bytes, NcclLibrary::U8, root_, communicator_.get(),
                              stream);
    }
    if (kind_ == CollectiveSettings::Kind::AllGather) {
      return nccl().all_gather(tensor.from, tensor.to, bytes, NcclLibrary::U8, communicator_.get(), stream);
    }
    const bool wide = bytes_of(tensor.type) == 8;
    const int type = is_float(tensor.type) ? (wide ? NcclLibrary::F64 : NcclLibrary::F32)
                                           : (wide ? NcclLibrary::U64 : NcclLibrary::U32);
    return nccl().all_reduce(tensor.from, tensor.to, tensor.count, type, NcclLibrary::kSum,
                             communicator_.get(), stream);
  }

  std::shared_ptr<void> communicator_;
  CollectiveSettings::Kind kind_;
  int root_ = 0;
  std::vector<Tensor> tensors_;
};

}  // namespace

Nccl::Nccl(const std::shared_ptr<Context>& context, Communicator& ranks) {
  if (ranks.nccl() != nullptr) {
    int count = 0;
    int own = 0;
    check_nccl(nccl().count(ranks.nccl(), &count));
    check_nccl(nccl().own_rank(ranks.nccl(), &own));
    if (count != ranks.ranks() || own != ranks.rank()) {
      fail(ErrorCode::BadInput, "the NCCL communicator is rank {} of {}, not {} of {}", own, count,
           ranks.rank(), ranks.ranks());
    }
    communicator_ = {std::shared_ptr<void>(), ranks.nccl()};
    return;
  }
  const Context::Scope scope(*context);
  const auto quiet = quiet_device();
  NcclLibrary::PassedId id{};
  if (ranks.rank() == 0) {
    check_nccl(nccl().make_id(&id));
  }
  ranks.broadcast(id.bytes, 0);
  void* communicator = nullptr;
  check_nccl(nccl().join(&communicator, ranks.ranks(), id, ranks.rank()));
  // Unlike a plain release, this does not wait for ranks that may have ended.
  communicator_ = own_exclusively(context, communicator, nccl().abort);
}

std::unique_ptr<Launcher> Nccl::prepare(const Composite& collective, const Block& block) const {
  return std::make_unique<NcclLauncher>(communicator_, collective, block);
}

std::string Nccl::version() {
  int number = 0;
  check_nccl(nccl().version(&number));
  return version_text(number);
}

}  // namespace tape::cuda
