// The typed functions. `verify` and the Python tests hold the rows to their values.
#include "stoker/ops/conv_scan_backward.hpp"

#include "kernels/support.hpp"

namespace stoker::test {
namespace {

using ConvScanBackward = OnEachDevice;
STOKER_ON_EACH_DEVICE(ConvScanBackward);

TEST_P(ConvScanBackward, PixelsThatNoWindowReachesGetZero) {
  const Tensor g = floats(device(), {1, 1, 1, 2}, {1, 10});
  const Tensor x = counting(device(), {1, 1, 1, 5});
  const Tensor w = floats(device(), {1, 1, 1, 2}, {2, 3});
  const ConvGradients out{unwritten(device(), x.shape()), unwritten(device(), w.shape())};
  conv2d_backward_into(out, g, x, w, {}, {.stride = 2});
  EXPECT_TRUE(holds(out.dx, {2, 3, 20, 30, 0}));
  EXPECT_TRUE(holds(out.dw, {20, 31}));

  // The same pairs of pixels, with the two images exchanged.
  const ConvGradients turned = conv_transpose2d_backward(x, g, w, floats(device(), {1}, {0}),
                                                         {.stride = 2, .output_padding = {0, 1}});
  EXPECT_TRUE(holds(turned.dx, {3, 13}));
  EXPECT_TRUE(holds(turned.dw, {20, 31}));
  EXPECT_TRUE(holds(turned.dbias, {10}));

  EXPECT_REFUSED("output 2 is undefined",
                 conv2d_backward_into(out, g, x, w, turned.dbias, {.stride = 2}));
}

TEST_P(ConvScanBackward, AnInputLeftOutHasNoGradient) {
  const Tensor x = floats(device(), {1, 1, 2}, {1, 10});
  const Tensor w = floats(device(), {1, 2}, {2, 3});
  const CausalConvGradients found =
      causal_conv1d_backward(x, x, w, {}, floats(device(), {1, 1, 1}, {5}));
  EXPECT_TRUE(holds(found.dx, {23, 30}));
  EXPECT_TRUE(holds(found.dw, {15, 101}));
  EXPECT_FALSE(found.dbias.defined());
  EXPECT_TRUE(holds(found.dhistory, {2}));
}

TEST_P(ConvScanBackward, BothScansGoBackThroughOneStep) {
  const auto one = [&](float value, const Dims& shape = {1, 1, 1}) {
    return floats(device(), shape, {value});
  };
  // With a = 0: h = 11 + 3 * 5 * 2 = 41, and its gradient is 13 + 1 * 7 = 20.
  const Dims four{1, 1, 1, 1};
  for (const ScanGradients& found :
       {selective_scan_backward(one(1), one(2), one(3), one(0, {1, 1}), one(5), one(7), one(11),
                                one(13)),
        ssd_scan_backward(one(1, four), one(2, four), one(3), one(0, {1}), one(5, four),
                          one(7, four), one(11, four), one(13, four), {.chunk_size = 1})}) {
    EXPECT_TRUE(holds(found.dx, {300}, 1e-3));
    EXPECT_TRUE(holds(found.ddt, {200}, 1e-3));
    EXPECT_TRUE(holds(found.da, {660}, 1e-3));
    EXPECT_TRUE(holds(found.db, {120}, 1e-3));
    EXPECT_TRUE(holds(found.dc, {41}, 1e-3));
    EXPECT_TRUE(holds(found.dh0, {20}, 1e-3));
  }
}

}  // namespace
}  // namespace stoker::test
