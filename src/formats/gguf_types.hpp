// The numbers that a GGUF file gives to types.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace stoker::formats {

enum class ValueType : std::uint8_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  boolean,
  string,
  array,
  u64,
  i64,
  f64
};

/// Tensor types by their number in the file. Stoker reads each whose name is a dtype or a format.
inline constexpr auto kTensorTypes = std::to_array<std::string_view>(
    {"f32",     "f16",   "q4_0",   "q4_1",  "",      "",       "q5_0", "q5_1",    "q8_0",
     "q8_1",    "q2_k",  "q3_k",   "q4_k",  "q5_k",  "q6_k",   "q8_k", "iq2_xxs", "iq2_xs",
     "iq3_xxs", "iq1_s", "iq4_nl", "iq3_s", "iq2_s", "iq4_xs", "i8",   "i16",     "i32",
     "i64",     "f64",   "iq1_m",  "bf16",  "",      "",       "",     "tq1_0",   "tq2_0",
     "",        "",      "",       "mxfp4", "nvfp4", "q1_0"});

}  // namespace stoker::formats
