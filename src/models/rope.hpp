#pragma once

#include <cstdint>
#include <variant>
#include <vector>

namespace stoker::models {

/// Llama 3.1 slows the pairs that turn fewer than `slow_turns` times in the original context by
/// `factor`, keeps those that turn more than `fast_turns` times, and blends those between.
struct Llama3Scaling {
  double factor;
  double original_context;
  double slow_turns;
  double fast_turns;
};

/// YaRN does the same, but blends by a pair's index and not by its turns.
struct YarnScaling {
  double factor;
  double original_context;
  double slow_turns;
  double fast_turns;
  bool truncates;  ///< The blend begins and ends at whole indices.

  /// The usual gain of queries and keys, whose logarithmic term is scaled by `weight`.
  [[nodiscard]] double magnitude(double weight = 1) const;
};

/// Rotary position embedding: how fast each pair of a head's elements turns.
struct Rope {
  Rope(std::int64_t head_size, double base);

  void slow_down(double factor);
  void rescale(const Llama3Scaling& scaling);
  void rescale(const YarnScaling& scaling);

  struct Tables {
    std::vector<float> cos;
    std::vector<float> sin;
  };

  /// [positions, head size], as `stoker::rope` takes them.
  [[nodiscard]] Tables tables(std::int64_t positions) const;

  double base;
  std::vector<double> frequencies;  ///< In radians a position.
  /// What was done to them. A number is the factor of `slow_down`.
  std::variant<std::monostate, double, Llama3Scaling, YarnScaling> scaling;
  double magnitude = 1;
  bool interleaved = false;
};

}  // namespace stoker::models
