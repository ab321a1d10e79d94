#include "models/rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace stoker::models {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// 0 up to `low`, 1 from `high` on, and linear between.
double ramp(double x, double low, double high) {
  return std::clamp((x - low) / (low == high ? 0.001 : high - low), 0.0, 1.0);
}

}  // namespace

double YarnScaling::magnitude(double weight) const {
  return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor);
}

Rope::Rope(std::int64_t head_size, double base) : base(base) {
  for (std::int64_t i = 0; i < head_size; i += 2) {
    frequencies.push_back(std::pow(base, -static_cast<double>(i) / static_cast<double>(head_size)));
  }
}

void Rope::slow_down(double factor) {
  scaling = factor;
  for (double& frequency : frequencies) frequency /= factor;
}

void Rope::rescale(const Llama3Scaling& scaling) {
  this->scaling = scaling;
  for (double& frequency : frequencies) {
    const double turns = frequency * scaling.original_context / kTurn;
    const double kept = ramp(turns, scaling.slow_turns, scaling.fast_turns);
    frequency = std::lerp(frequency / scaling.factor, frequency, kept);
  }
}

void Rope::rescale(const YarnScaling& scaling) {
  this->scaling = scaling;
  const auto pairs = static_cast<double>(frequencies.size());
  const auto pair_that_makes = [&](double turns) {
    return pairs * std::log(scaling.original_context / (turns * kTurn)) / std::log(base);
  };
  const double fast = pair_that_makes(scaling.fast_turns);
  const double slow = pair_that_makes(scaling.slow_turns);
  const double low = std::max(scaling.truncates ? std::floor(fast) : fast, 0.0);
  const double high = std::min(scaling.truncates ? std::ceil(slow) : slow, 2 * pairs - 1);
  for (double pair = 0; double& frequency : frequencies) {
    frequency = std::lerp(frequency, frequency / scaling.factor, ramp(pair++, low, high));
  }
}

Rope::Tables Rope::tables(std::int64_t positions) const {
  const std::size_t pairs = frequencies.size();
  const auto rows = static_cast<std::size_t>(positions);
  Tables tables{.cos = std::vector<float>(rows * 2 * pairs),
                .sin = std::vector<float>(rows * 2 * pairs)};
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t pair = 0; pair < pairs; ++pair) {
      const double angle = static_cast<double>(row) * frequencies[pair];
      const std::size_t first = row * 2 * pairs + (interleaved ? 2 * pair : pair);
      const std::size_t second = first + (interleaved ? 1 : pairs);
      tables.cos[first] = tables.cos[second] = static_cast<float>(magnitude * std::cos(angle));
      tables.sin[first] = tables.sin[second] = static_cast<float>(magnitude * std::sin(angle));
    }
  }
  return tables;
}

}  // namespace stoker::models
