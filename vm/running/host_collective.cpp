#include "vm/running/host_collective.h"

#include "ops/definitions/composites/collectives.h"
#include "vm/running/rank_agreement.h"

namespace tape {
namespace {

class HostCollective final : public Executable {
  using Kind = CollectiveSettings::Kind;

 public:
  HostCollective(const Block& block, Device& device, std::shared_ptr<Communicator> ranks)
      : device_(device),
        ranks_(std::move(ranks)),
        step_{block.commands[0].accesses},
        claim_(claim_of(block.commands[0], block.buffers, block.symbols)) {
    const auto& collective = std::get<Composite>(block.commands[0].operation);
    kind_ = CollectiveSettings::of(collective).kind;
    root_ = CollectiveSettings::of(collective).root;
    type_ = block.buffers[collective.inputs[0].buffer].type;
    for (const auto& [views, side] :
         {std::pair(&collective.inputs, &inputs_), {&collective.outputs, &outputs_}}) {
      for (const View& view : *views) {
        side->pieces.push_back({view.buffer, view.offset.evaluate(block.symbols) * bytes_of(type_),
                                side->bytes, bytes_of(type_, evaluate(view.shape, block.symbols))});
        side->bytes += side->pieces.back().bytes;
      }
    }
    packed_.resize(inputs_.bytes);
    gathered_.resize(kind_ == Kind::AllGather ? outputs_.bytes : 0);
  }

  std::span<const Step> steps() const override { return {&step_, 1}; }

  Rebinding bind(const Bindings& bindings) override {
    for (Side* side : {&inputs_, &outputs_}) {
      for (Piece& piece : side->pieces) {
        piece.place = bindings.buffers[piece.buffer];
        piece.place.offset += piece.offset;
      }
    }
    return Rebinding::InPlace;
  }

  void launch() override {
    for (const Piece& piece : inputs_.pieces) {
      device_.start_download(std::span(packed_).subspan(piece.start, piece.bytes), piece.place);
    }
    device_.synchronize();
    if (ranks_->ranks() > 1) {
      check_ranks_agree(*ranks_, claim_);
    }
    if (kind_ == Kind::AllGather) {
      ranks_->gather(gathered_, packed_);
    } else if (kind_ == Kind::Broadcast) {
      ranks_->broadcast(packed_, root_);
    } else {
      ranks_->sum(packed_, type_);
    }
    for (const Piece& piece : outputs_.pieces) {
      device_.upload(
          piece.place,
          std::span(kind_ == Kind::AllGather ? gathered_ : packed_).subspan(piece.start, piece.bytes));
    }
  }

  std::vector<double> profile() override {
    return {microseconds_of([&] { launch(); })};
  }

 private:
  struct Piece {
    BufferId buffer;
    Bytes offset;
    /// In the message.
    Bytes start;
    Bytes bytes;
    Placement place = {};
  };
  struct Side {
    std::vector<Piece> pieces;
    Bytes bytes = 0;
  };

  Device& device_;
  std::shared_ptr<Communicator> ranks_;
  Step step_;
  RankClaim claim_;
  Kind kind_;
  int root_ = 0;
  DType type_;
  Side inputs_;
  Side outputs_;
  std::vector<std::byte> packed_;
  std::vector<std::byte> gathered_;
};

}  // namespace

std::unique_ptr<Executable> host_collective(const Block& block, Device& device,
                                            std::shared_ptr<Communicator> ranks) {
  return std::make_unique<HostCollective>(block, device, std::move(ranks));
}

}  // namespace tape
