// NF4: a weight is the book's entry for a 4-bit code, times the `absmax` of its block.
#pragma once

namespace stoker::quant {

inline constexpr float kNf4Book[16]{-1.0F,        -0.6961928F,  -0.52507305F,  -0.3949175F,
                                    -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
                                    0.0795803F,   0.1609302F,   0.2461123F,    0.33791524F,
                                    0.44070983F,  0.562617F,    0.72295684F,   1.0F};

/// Where in its byte the code of weight `k` lies.
constexpr int nf4_shift(long long k, bool low_first) { return (k % 2 == 0) == low_first ? 0 : 4; }

/// The code of the entry nearest to x / absmax, given 1 / absmax. NaN gives that of 0.
inline int nf4_code(float x, float per_absmax) {
  const float unit = x * per_absmax;
  int code = 7;
  for (int i = 0; i < 7; ++i) code -= unit <= (kNf4Book[i] + kNf4Book[i + 1]) / 2 ? 1 : 0;
  for (int i = 7; i < 15; ++i) code += unit > (kNf4Book[i] + kNf4Book[i + 1]) / 2 ? 1 : 0;
  return code;
}

}  // namespace stoker::quant
