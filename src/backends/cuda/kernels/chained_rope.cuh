// A rope and a cache write, as the last stage of a product of one row.
#pragma once

#include "backends/cuda/kernels/matvec_arguments.cuh"
#include "backends/cuda/kernels/rope.cuh"

namespace stoker::cuda {

/// Two neighbouring lanes each finish one row of a pair. `first` is twice the pair's number.
template <class T, class Table, class Cached, bool kIsInterleaved>
class ChainedRope {
 public:
  static constexpr bool kInterleaved = kIsInterleaved;

  explicit ChainedRope(const ChainedRopeArguments& args) : args_(args) {}

  Index row(Index first, int r) const {
    if (kInterleaved) return first + r;
    return u32(first) - u32(first) % args_.head_size / 2 + r * (args_.head_size / 2);
  }

  void begin() {
    position_ = read_index(args_.position, 0);
    index_ = args_.cache.data ? read_index(args_.cache.index, 0) : 0;
  }

  void begin_rows(Index first) {
    if (!has_position()) return;
    const u32 column = u32(row(first, lane() % 2)) % args_.head_size;
    cos_ = *typed<Table>(args_.cos, position_ * args_.cos_stride + column);
    sin_ = *typed<Table>(args_.sin, position_ * args_.sin_stride + column);
  }

  /// All lanes of a warp call this, also those that have no row.
  void finish(u32 own, T value, bool has_row) const {
    const float partner = shuffle_xor(widen(value), 1);
    if (!has_row) return;
    if (!has_position()) {
      *args_.fault = Fault::rope;
    } else if (own < args_.turned) {
      value = narrow<T>(turned<float>(widen(value), widen(cos_),
                                      lane() % 2 == 0 ? -partner : partner, widen(sin_)));
    }
    *typed<T>(args_.out, own) = value;

    const ChainedRopeArguments::Cache& cache = args_.cache;
    const u32 element = own - cache.first;
    if (element >= cache.count) return;
    if (index_ < 0 || index_ > cache.last_index) {
      *args_.fault = cache.fault;
      return;
    }
    const Index offset = element / cache.run * cache.run_step + element % cache.run;
    *typed<Cached>(cache.data, index_ * cache.index_step + offset) = narrow<Cached>(widen(value));
  }

 private:
  bool has_position() const { return position_ >= 0 && position_ < args_.table_rows; }

  const ChainedRopeArguments& args_;
  Index position_ = 0;
  Index index_ = 0;
  Table cos_ = {};
  Table sin_ = {};
};

}  // namespace stoker::cuda
