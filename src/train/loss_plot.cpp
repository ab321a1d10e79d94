#include "train/loss_plot.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/fail.hpp"

namespace stoker::train {
namespace {

constexpr int kWidth = 720;
constexpr int kHeight = 400;
constexpr int kLeft = 64;
constexpr int kRight = kWidth - 32;
constexpr int kTop = 44;
constexpr int kBottom = kHeight - 52;

/// A range of values that ends on round numbers, and the pixels that it covers.
class Axis {
 public:
  Axis(double least, double most, double finest, int from, int to) : from_(from), to_(to) {
    const double rough = std::max((most - least) / 6, finest);
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    for (const double multiple : {10, 5, 2, 1}) {
      if (multiple * decade >= rough) spacing_ = multiple * decade;
    }
    first_ = std::floor(least / spacing_);
    intervals_ = std::max(1, static_cast<int>(std::ceil(most / spacing_) - first_));
  }

  [[nodiscard]] double pixel(double value) const {
    return std::lerp(from_, to_, (value / spacing_ - first_) / intervals_);
  }

  [[nodiscard]] std::vector<double> ticks() const {
    std::vector<double> values;
    for (int tick = 0; tick <= intervals_; ++tick) values.push_back((first_ + tick) * spacing_);
    return values;
  }

 private:
  double from_;
  double to_;
  double spacing_ = 1;
  double first_;
  int intervals_;
};

std::string label(double x, double y, std::string_view anchor, std::string_view words) {
  return text("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor, words);
}

}  // namespace

std::string plot_losses(std::span<const float> losses) {
  const auto [least, most] = std::ranges::minmax(losses);
  const Axis x(0, static_cast<double>(losses.size()), 1, kLeft, kRight);
  const Axis y(least, most, std::max(1e-4 * std::abs(most), 1e-6), kBottom, kTop);
  // A long run gets a point for each pixel.
  const std::size_t stride = (losses.size() - 1) / (kRight - kLeft) + 1;

  std::string svg = text(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' "
      "font-family='sans-serif' font-size='13' fill='#333'>\n"
      "<rect width='{0}' height='{1}' fill='white'/>\n",
      kWidth, kHeight);
  svg += label(kLeft, kTop - 18, "start",
               stride > 1 ? text("Training loss, as means of {} steps", stride) : "Training loss");
  svg += label((kLeft + kRight) / 2.0, kBottom + 40, "middle", "step");
  for (const double step : x.ticks()) {
    svg += label(x.pixel(step), kBottom + 20, "middle", text("{:.0f}", step));
  }
  for (const double loss : y.ticks()) {
    svg += text("<path d='M{} {:.1f}H{}' stroke='#ddd'/>\n", kLeft, y.pixel(loss), kRight);
    svg += label(kLeft - 8, y.pixel(loss) + 4, "end", text("{:g}", loss));
  }

  std::string points;
  for (std::size_t begin = 0; begin < losses.size(); begin += stride) {
    const auto run = losses.subspan(begin, std::min(stride, losses.size() - begin));
    const auto count = static_cast<double>(run.size());
    const std::string point =
        text("{:.1f},{:.1f} ", x.pixel(static_cast<double>(begin) + (count + 1) / 2),
             y.pixel(std::accumulate(run.begin(), run.end(), 0.0) / count));
    points += losses.size() == 1 ? point + point : point;  // A line of no length is a dot.
  }
  return svg + text(
                   "<polyline fill='none' stroke='#1f6fb2' stroke-width='2' stroke-linecap='round' "
                   "stroke-linejoin='round' points='{}'/>\n</svg>\n",
                   points);
}

}  // namespace stoker::train
