// The errors and hard cases of the movement, indexing and cache operators.

#include "kernels/support.hpp"

namespace stoker::test {
namespace {

using Longs = std::vector<std::int64_t>;

class Movement : public OnEachDevice {
 protected:
  [[nodiscard]] Tensor ones(const Dims& shape, DType dtype = DType::f32) const {
    return floats(device(), shape, {1}, dtype);
  }

  /// A GPU reports a bad index at the next wait.
  [[nodiscard]] testing::AssertionResult out_of_range(std::string_view op,
                                                      const std::function<void()>& call) const {
    return fails(ErrorCode::out_of_range, op, [&] {
      call();
      device().synchronize();
    });
  }
};
STOKER_ON_EACH_DEVICE(Movement);

TEST(MovementOptions, AreChecked) {
  const Tensor x = counting(cpu(), {2, 3});
  EXPECT_REFUSED("`offset` is required", contiguous(x, {Dims{2}, Dims{1}}));
  EXPECT_REFUSED("reaches outside the 6 elements", contiguous(x, {Dims{2}, Dims{3}, 3}));
  EXPECT_REFUSED("reaches outside", contiguous(x, {Dims{2}, Dims{-1}, 0}));
  EXPECT_REFUSED("reaches outside", contiguous(x, {Dims{2}, Dims{1}, INT64_MAX}));
  EXPECT_REFUSED("differ in rank", contiguous(x, {Dims{2}, Dims{1, 1}, 0}));
  EXPECT_REFUSED("`value` is required", fill(x, {}));
  EXPECT_REFUSED("may share memory", fill(x.broadcast_to({2, 2, 3}), {1}));
  EXPECT_REFUSED("dim 2 is out of range", transpose(x, {0, 2}));
  EXPECT_REFUSED("the input x0 is missing", concat({}, {0}));
  EXPECT_REFUSED("input 2 is f32 [3, 2]", concat({x, x, x.transpose(0, 1)}, {0}));
  EXPECT_REFUSED("input 1 is f16", concat({x, cast(x, {DType::f16})}, {0}));
  EXPECT_REFUSED("names an axis twice", flip(x, {Dims{1, -1}}));
  EXPECT_REFUSED("`dim` is required", roll(x, {.shift = 1}));
  EXPECT_REFUSED("at least two axes", triu(x.reshape({6})));
  EXPECT_REFUSED("pair for each axis", pad(x, {{{1, 1}}, PadMode::constant}));
  EXPECT_REFUSED("must not be negative", pad(x, {{{0, 0}, {-1, 0}}, PadMode::constant}));
  EXPECT_REFUSED("overflow", pad(x, {{{0, 0}, {INT64_MAX, INT64_MAX}}, PadMode::constant}));
  EXPECT_REFUSED("pads below the extent", pad(x, {{{2, 0}, {0, 0}}, PadMode::reflect}));
  EXPECT_REFUSED("empty axis 0", pad(x.slice(0, 0, 0), {{{1, 0}, {0, 0}}, PadMode::circular}));
}

TEST(MovementOperands, AreChecked) {
  const Tensor x = counting(cpu(), {2, 3});
  const Tensor idx = indices(cpu(), {0, 1, 0});
  const Tensor pos = indices(cpu(), {0});
  const Tensor cache = unwritten(cpu(), {4, 3});
  EXPECT_REFUSED("idx must have one of the dtypes", index_select(x, x.reshape({6}), {0}));
  EXPECT_REFUSED("idx must be a vector", index_select(x, idx.reshape({1, 3}), {0}));
  EXPECT_REFUSED("must have the rank of x", gather(x, idx, {0}));
  EXPECT_REFUSED("larger than x [2, 3] on axis 0", gather(x, idx.reshape({3, 1}), {1}));
  EXPECT_REFUSED("src must have the shape [3, 3]", index_add(x, idx, x, {0}));
  EXPECT_REFUSED("larger than src", scatter_add(x, idx.reshape({3, 1}), x, {0}));
  EXPECT_REFUSED("at [3, 0] does not fit", cache_write(cache, x, {.start = {3, 0}}));
  EXPECT_REFUSED("`dim` is required", cache_write_at(cache, x, pos, {}));
  EXPECT_REFUSED("modulus must be from 1", cache_write_ring(cache, x, pos, {0, 5}));
  EXPECT_REFUSED("than the modulus", cache_write_ring(cache, x, pos, {0, 1}));
  EXPECT_REFUSED("dst must be [pages, P, H, D]", paged_cache_write(cache, x, idx));
  EXPECT_REFUSED("slots must have the shape [2]",
                 paged_cache_write(cache.reshape({2, 2, 1, 3}), x.reshape({2, 1, 3}), idx));
}

TEST_P(Movement, ReportsEachBadIndexAndStaysInsideItsOutput) {
  const Tensor buffer = unwritten(device(), {12, 32});
  const Tensor out = buffer.slice(0, 4, 8);
  const Tensor x = ones({4, 32});
  const Tensor many = ones({300, 32});
  // The last two are in range once cut to 32 bits.
  for (const std::int64_t bad : {-1LL, 4LL, 1LL << 32, -(1LL << 40)}) {
    SCOPED_TRACE(bad);
    const Tensor idx = indices(device(), {0, 1, bad, 3});
    const Tensor each = copy(idx.reshape({4, 1}).broadcast_to({4, 32}));
    const Tensor all_bad = idx.slice(0, 2, 3).broadcast_to({300});
    EXPECT_TRUE(out_of_range("index_select", [&] { index_select_into(out, x, idx, {0}); }));
    EXPECT_TRUE(out_of_range("gather", [&] { gather_into(out, x, each, {0}); }));
    EXPECT_TRUE(out_of_range("index_add", [&] { index_add_into(out, x, idx, x, {0}); }));
    EXPECT_TRUE(out_of_range("index_add", [&] { index_add_into(out, x, all_bad, many, {0}); }));
    EXPECT_TRUE(out_of_range("scatter_add", [&] { scatter_add_into(out, x, each, x, {0}); }));
    EXPECT_TRUE(out_of_range("paged_cache_write", [&] {
      paged_cache_write(out.reshape({2, 2, 1, 32}), x.reshape({4, 1, 32}), idx);
    }));
  }
  const Tensor negative = indices(device(), {-1});
  EXPECT_TRUE(
      out_of_range("cache_write_ring", [&] { cache_write_ring(out, x, negative, {0, 4}); }));
  EXPECT_TRUE(holds(buffer.slice(0, 0, 4), {kNan}));
  EXPECT_TRUE(holds(buffer.slice(0, 8, 12), {kNan}));
}

TEST_P(Movement, FindsNoIndexInRangeOfAnEmptyAxis) {
  const Tensor none = ones({0});
  const Tensor idx = indices(device(), {0, 0});
  EXPECT_TRUE(out_of_range("index_select", [&] { index_select(none, idx, {0}); }));
  EXPECT_TRUE(out_of_range("index_add", [&] { index_add(none, idx, ones({2}), {0}); }));
  EXPECT_TRUE(out_of_range("paged_cache_write", [&] {
    paged_cache_write(none.reshape({0, 4, 1, 1}), ones({2, 1, 1}), idx);
  }));
}

TEST_P(Movement, FillsMoreElementsThanAGridAxisHolds) {
  const Tensor x = Tensor::empty(device(), DType::f16, {33554433});
  fill(x, {7});
  EXPECT_TRUE(holds(x.slice(0, 0, 99), {7}));
  EXPECT_TRUE(holds(x.slice(0, x.numel() - 99, x.numel()), {7}));
  EXPECT_TRUE(holds(x.as_strided({8193}, {4096}), {7}));
}

TEST_P(Movement, ReachesRowsPast32BitOffsets) {
  constexpr std::int64_t kApart = std::int64_t{1} << 32;
  if (device().info().memory_bytes < 3 * kApart / 2) GTEST_SKIP() << "it takes 4 GiB";
  Tensor far;
  try {
    far = Tensor::empty(device(), DType::u8, {kApart + 64}).as_strided({2, 64}, {kApart, 1});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
    GTEST_SKIP() << error.what();
  }
  const Tensor near = cast(counting(device(), {2, 64}), {DType::u8});
  const Tensor idx = indices(device(), {1, 0});
  const Tensor each = copy(idx.reshape({2, 1}).broadcast_to({2, 64}));
  flip_into(far, flip(near, {Dims{0, 1}}), {Dims{0, 1}});
  const std::function<Tensor(const Tensor&)> calls[]{
      [](const Tensor& x) { return transpose(x, {0, 1}); },
      [](const Tensor& x) { return pad(x, {{{1, 1}, {3, 0}}, PadMode::reflect}); },
      [](const Tensor& x) { return concat({x, x}, {1}); },
      [](const Tensor& x) { return nonzero(x).idx; },
      [&](const Tensor& x) { return gather(x, each, {0}); },
      [&](const Tensor& x) { return index_select(x, idx, {0}); },
      [&](const Tensor& x) { return index_add(x, idx, x, {0}); }};
  for (const auto& call : calls) EXPECT_TRUE(same_bits(call(far), call(near))) << &call - calls;
}

TEST_P(Movement, RoundsAHalfOnceForEachSlot) {
  const Tensor zero = indices(device(), {0});
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Tensor base = floats(device(), {1, 16}, {0}, dtype);
    const Tensor src = ones({4096, 16}, dtype);
    EXPECT_TRUE(holds(index_add(base, zero.broadcast_to({4096}), src, {0}), {4096}));
    EXPECT_TRUE(holds(scatter_add(base, zero.broadcast_to(src.shape()), src, {0}), {4096}));
  }
}

TEST_P(Movement, SumsEachSlotAtItsOwnScale) {
  const Tensor src = floats(device(), {4}, {0x1p126F, 0x1p-120F, 0x1p126F, 0x1.000004p-120F});
  const Tensor sums =
      scatter_add(floats(device(), {2}, {0}), indices(device(), {0, 1, 0, 1}), src, {0});
  EXPECT_EQ(values_of(sums), (Floats{0x1p127F, 0x1.000002p-119F}));
}

TEST_P(Movement, RepeatsTheBitsOfCrowdedSums) {
  const Tensor src = random_floats(device(), {20000}, 1);
  const Tensor idx = indices(device(), Longs(20000, 1));
  const Tensor first = scatter_add(ones({2}), idx, src, {0});
  for (int run = 0; run < 3; ++run)
    EXPECT_TRUE(same_bits(scatter_add(ones({2}), idx, src, {0}), first));
}

TEST_P(Movement, ReplaysARingWriteAtANewPosition) {
  const Tensor ring = floats(device(), {4}, {0});
  const Tensor src = floats(device(), {2}, {1, 2});
  const Tensor pos = indices(device(), {0});
  auto plan = capture(device(), [&] { cache_write_ring(ring, src, pos, {0, 3}); });
  plan.run();
  fill(pos, {5});
  plan.run();
  EXPECT_EQ(values_of(ring), (Floats{2, 2, 1, 0}));
}

TEST_P(Movement, WritesOverItsOwnInput) {
  const Tensor x = counting(device(), {2, 2});
  transpose_into(x, x, {0, 1});
  roll_into(x, x, {1, 1});
  EXPECT_EQ(values_of(x), (Floats{2, 0, 3, 1}));
}

}  // namespace
}  // namespace stoker::test
