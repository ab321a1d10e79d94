#include <algorithm>
#include <array>
#include <memory>
#include <new>
#include <numeric>

#include "core/layout.hpp"
#include "kernels/support.hpp"

namespace stoker::test {
namespace {

using experimental::Random;
using Offsets = std::vector<std::int64_t>;

constexpr std::int64_t kHuge = std::int64_t{1} << 62;

using Tensors = OnEachDevice;
STOKER_ON_EACH_DEVICE(Tensors);

TEST_P(Tensors, ViewsShowTheElementsTheyName) {
  const Tensor x = counting(device(), {2, 3});
  EXPECT_TRUE(holds(x.transpose(0, -1), {0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(holds(x.slice(-1, 1, 3), {1, 2, 4, 5}));
  EXPECT_TRUE(holds(x.slice(1, 2, 3).broadcast_to({2, 2, 2}), {2, 2, 5, 5}));
  EXPECT_TRUE(holds(x.as_strided({3}, {-2}, 5), {5, 3, 1}));
  EXPECT_TRUE(holds(x.slice(0, 1, 2).as_strided({2}, {1}, -2), {1, 2}));
  EXPECT_EQ(x.reshape({-1, 1, 2}).shape(), (Dims{3, 1, 2}));
  EXPECT_EQ(x.slice(1, 3, 3).numel(), 0);
  EXPECT_TRUE(x.slice(0, 1, 2).is_dense());
  EXPECT_FALSE(x.slice(1, 1, 2).is_dense());
}

TEST_P(Tensors, WritingAViewChangesOnlyItsElements) {
  const Tensor x = counting(device(), {2, 3});
  const Floats column{-1, -2};
  x.slice(1, 1, 2).write(std::as_bytes(std::span(column)));
  EXPECT_TRUE(holds(x, {0, -1, 2, 3, -2, 5}));
}

TEST_P(Tensors, TravelToTheHostAndBack) {
  const Tensor there = counting(cpu(), {2, 3}).transpose(0, 1).to(device());
  EXPECT_EQ(there.device().info().name, device().info().name);
  EXPECT_TRUE(holds(there.slice(1, 1, 2).to(cpu()), {3, 4, 5}));
  EXPECT_EQ(counting(cpu(), {0, 3}).to(device()).to(cpu()).shape(), (Dims{0, 3}));
}

TEST_P(Tensors, MoveToAnotherHandleWithoutACopy) {
  Tensor x = counting(device(), {1000});
  const void* address = x.data();
  x = x.to(Device::open(GetParam()));
  EXPECT_EQ(x.data(), address);
  EXPECT_TRUE(holds(x.slice(0, 998, 1000), {998, 999}));
}

TEST_P(Tensors, AreAlignedAtEverySize) {
  for (const std::int64_t bytes : {1, 63, 256, 257, 5000, 1 << 17}) {
    const Tensor x = Tensor::empty(device(), DType::u8, {bytes});
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(x.data()) % 64, 0U) << bytes;
  }
}

TEST_P(Tensors, WrapDeviceMemoryAndKeepItsOwnerAlive) {
  auto owner = std::make_shared<Tensor>(counting(device(), {6}));
  const std::weak_ptr<Tensor> watcher = owner;
  Tensor column = Tensor::wrap(device(), DType::f32, {2, 3}, owner->data(), {.owner = owner});
  column = column.slice(1, 0, 1);
  owner.reset();
  EXPECT_TRUE(holds(column, {0, 3}));
  column = {};
  EXPECT_TRUE(watcher.expired());
}

TEST_P(Tensors, TakeAllTheirMemoryFromTheCallersAllocator) {
  Ledger ledger;
  {
    const Tensor x = counting(ledger.open(device()), {4});
    const Tensor y = add(x, x);
    EXPECT_EQ(ledger.bytes_held, 32U);
    EXPECT_TRUE(holds(y, {0, 2, 4, 6}));
  }
  EXPECT_EQ(ledger.bytes_held, 0U);
}

TEST_P(Tensors, RunningOutOfMemoryIsAnErrorThatPasses) {
  Ledger ledger{.limit = 1000};
  const Tensor x = counting(ledger.open(device()), {200});
  EXPECT_FAILS(out_of_memory, "add: out of memory on " + device().info().name, add(x, x));
  EXPECT_FAILS(out_of_memory, "cannot allocate 800 bytes", copy(x));
  EXPECT_FAILS(out_of_memory, "pack: out of memory", pack(x.reshape({10, 20})));
  EXPECT_FAILS(out_of_memory, "out of memory", Tensor::empty(device(), DType::u8, {kHuge >> 10}));
  add_into(x, x, x);
  EXPECT_TRUE(holds(x.slice(0, 199, 200), {398}));
}

TEST(Allocators, MayThrowBadAllocButMustAlign) {
  alignas(64) std::array<std::byte, 128> memory{};
  int released = 0;
  const auto allocate_with = [&](const std::function<void*(std::size_t)>& allocate) {
    const Allocator allocator{allocate, [&](void*, std::size_t) { ++released; }};
    return Tensor::empty(Device::open("cpu", {.allocator = allocator}), DType::f32, {4});
  };
  EXPECT_FAILS(out_of_memory, "16 bytes",
               allocate_with([](std::size_t) -> void* { throw std::bad_alloc(); }));
  EXPECT_REFUSED("not aligned to 64", allocate_with([&](std::size_t) { return &memory[4]; }));
  EXPECT_EQ(released, 1);
}

TEST(HostMemory, IsReadAndWrittenWhereItLies) {
  Floats memory{1, 2, 3, 4};
  const Tensor reversed = Tensor::wrap(cpu(), DType::f32, {4}, &memory[3], {.strides = Dims{-1}});
  add_into(reversed, reversed, counting(cpu(), {4}));
  EXPECT_EQ(memory, (Floats{4, 4, 4, 4}));
}

TEST(HostMemory, WrappedTwiceIsStillSeenToOverlap) {
  Floats memory(300);
  std::iota(memory.begin(), memory.end(), 0.0F);
  const Floats before = memory;
  const Tensor shifted = Tensor::wrap(cpu(), DType::f32, {299}, &memory[1]);
  const Tensor x = Tensor::wrap(cpu(), DType::f32, {299}, memory.data());
  sub_into(shifted, x, floats(cpu(), {299}, {0}));
  EXPECT_TRUE(holds(shifted, {before.begin(), before.end() - 1}));
}

TEST(HostMemory, MustBeThereAndAligned) {
  alignas(8) std::array<char, 16> bytes{};
  EXPECT_REFUSED("null pointer", Tensor::wrap(cpu(), DType::f32, {1}, nullptr));
  EXPECT_REFUSED("aligned to 4", Tensor::wrap(cpu(), DType::f32, {1}, &bytes[1]));
  EXPECT_REFUSED("differ in rank", Tensor::wrap(cpu(), DType::u8, {2}, &bytes, {Dims{1, 1}}));
  EXPECT_EQ(Tensor::wrap(cpu(), DType::f32, {0}, nullptr).numel(), 0);
}

TEST(Views, RefuseWhatLiesOutsideOrOverflows) {
  const Tensor x = counting(cpu(), {2, 3});
  EXPECT_REFUSED("cannot reshape [2, 3] to [4, -1]", x.reshape({4, -1}));
  EXPECT_REFUSED("only one extent", x.reshape({-1, -1}));
  EXPECT_REFUSED("could be any extent", x.slice(0, 0, 0).reshape({0, -1}));
  EXPECT_REFUSED("copy it first", x.transpose(0, 1).reshape({6}));
  EXPECT_REFUSED("dim 2 is out of range for the shape [2, 3]", x.transpose(0, 2));
  EXPECT_REFUSED("the slice 2:4 is outside axis 1", x.slice(1, 2, 4));
  EXPECT_REFUSED("does not broadcast to [2, 6]", x.broadcast_to({2, 6}));
  for (const std::int64_t offset : {std::int64_t{-1}, std::int64_t{6}, kHuge, -kHuge}) {
    EXPECT_REFUSED("reaches outside its 24 bytes", x.as_strided({1}, {1}, offset));
  }
  EXPECT_REFUSED("reaches outside", x.as_strided({2}, {-1}));
  EXPECT_REFUSED("overflow", x.as_strided({5}, {kHuge}));
  EXPECT_REFUSED("overflows", x.broadcast_to({kHuge, 2, 3}));
  EXPECT_REFUSED("overflows", Tensor::empty(cpu(), DType::u8, {0, kHuge, kHuge}));
  EXPECT_REFUSED("negative extent", Tensor::empty(cpu(), DType::u8, {-2}));
  EXPECT_REFUSED("at most 8 axes", x.reshape({1, 1, 1, 1, 1, 1, 1, 2, 3}));
  EXPECT_REFUSED("takes 24 bytes, got 4", Tensor::from_host(cpu(), {2, 3}, Floats{1}));
  EXPECT_REFUSED("holds f32, not i32", x.to_vector<std::int32_t>());
}

TEST(Views, OfAnUndefinedTensorSaySo) {
  const Tensor none;
  const char* words = "the tensor is undefined";
  EXPECT_REFUSED(words, none.device());
  EXPECT_REFUSED(words, none.reshape({2}));
  EXPECT_REFUSED(words, none.transpose(0, 1));
  EXPECT_REFUSED(words, none.slice(0, 0, 1));
  EXPECT_REFUSED(words, none.broadcast_to({2}));
  EXPECT_REFUSED(words, none.as_strided({}, {}));
  EXPECT_REFUSED(words, none.to(cpu()));
  EXPECT_REFUSED(words, none.to_vector<double>());
  EXPECT_REFUSED(words, none.write({}));
  EXPECT_REFUSED(words, pack(none));
  EXPECT_REFUSED(words, PackedWeight().transposed());
}

/// Where each element lies, in row-major order.
Offsets offsets_of(const Dims& shape, const Dims& strides) {
  Offsets offsets{0};
  for (int axis = 0; axis < shape.size(); ++axis) {
    Offsets longer;
    for (const std::int64_t first : offsets) {
      for (std::int64_t i = 0; i < shape[axis]; ++i) longer.push_back(first + i * strides[axis]);
    }
    offsets = longer;
  }
  return offsets;
}

/// One step along each axis leaves no choice of strides, so only those need trying.
bool has_strides(const Offsets& offsets, const Dims& shape) {
  Dims strides = dense_strides(shape);
  for (int axis = 0; axis < shape.size(); ++axis) {
    strides[axis] = shape[axis] > 1 ? offsets[strides[axis]] : 0;
  }
  return offsets_of(shape, strides) == offsets;
}

Dims random_factors(std::int64_t count, Random& random) {
  Dims shape;
  for (std::int64_t axes = random.below(4); axes > 0; --axes) {
    shape.push_back(std::gcd(count, 1 + random.below(6)));
    count /= shape[-1];
  }
  shape.push_back(count);
  return shape;
}

Tensor random_view(const Tensor& buffer, Random& random) {
  Tensor view = buffer.reshape(random_factors(buffer.numel(), random));
  const auto any_axis = [&] { return static_cast<int>(random.below(view.rank())); };
  if (random.below(2) == 0) view = view.transpose(any_axis(), any_axis());
  const int cut = any_axis();
  view = view.slice(cut, random.below(view.shape()[cut]), view.shape()[cut]);
  Dims strides = view.strides();
  const int turned = any_axis();
  const std::int64_t last = (view.shape()[turned] - 1) * strides[turned];
  strides[turned] *= random.below(3) - 1;  // Reversed, broadcast, or as it was.
  return view.as_strided(view.shape(), strides, strides[turned] < 0 ? last : 0);
}

TEST(Views, ReshapeSucceedsExactlyWhenSomeStridesShowTheSameElements) {
  const Tensor buffer = counting(cpu(), {72});
  Random random(7);
  int refused = 0;
  int strided = 0;
  for (int round = 0; round < 3000; ++round) {
    const Tensor view = random_view(buffer, random);
    const Dims shape = random_factors(view.numel(), random);
    SCOPED_TRACE(to_string(view.shape()) + to_string(view.strides()) + " as " + to_string(shape));
    if (has_strides(offsets_of(view.shape(), view.strides()), shape)) {
      ASSERT_EQ(values_of(view.reshape(shape)), values_of(view));
      strided += view.is_dense() ? 0 : 1;
    } else {
      EXPECT_REFUSED("copy it first", view.reshape(shape));
      ++refused;
    }
  }
  EXPECT_GT(std::min(refused, strided), 300);
}

}  // namespace
}  // namespace stoker::test
