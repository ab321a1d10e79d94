#include "models/weight_types.hpp"

#include <algorithm>
#include <map>

#include "core/fail.hpp"

namespace stoker::models {
namespace {

using formats::Encoding;

bool is_usable(Encoding encoding) {
  const auto* dtype = std::get_if<DType>(&encoding);
  return dtype == nullptr || is_model_dtype(*dtype);
}

/// The dtype that holds most of the matrices' bytes, or nothing if any of them is quantised.
std::optional<Encoding> main_dtype(const formats::StoredTensors& tensors) {
  std::map<DType, std::int64_t> bytes{{DType::f32, 0}};
  for (const auto& [name, tensor] : tensors) {
    const auto* dtype = std::get_if<DType>(&tensor.encoding);
    if (dtype == nullptr) return std::nullopt;
    if (tensor.shape.size() == 2 && is_model_dtype(*dtype)) bytes[*dtype] += tensor.bytes();
  }
  return std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })->first;
}

/// The format with blocks of 32 that is nearest in size, without being smaller.
Format with_short_blocks(Format format) {
  const BlockSize block = block_size(format);
  const BlockSize small = block_size(Format::q4_0);
  return block.bytes * small.weights <= small.bytes * block.weights ? Format::q4_0 : Format::q8_0;
}

}  // namespace

WeightTypes::WeightTypes(const formats::StoredTensors& tensors,
                         const std::optional<std::string>& requested)
    : target_(requested ? formats::find_encoding(*requested) : main_dtype(tensors)) {
  if (requested) {
    require(target_ && is_usable(*target_),
            "a model cannot have the dtype '{}'; expected f32, f16, bf16 or a format such as q4_0",
            *requested);
  }
}

Encoding WeightTypes::of_matrix(Encoding stored, std::int64_t inputs) const {
  const auto fits = [&](Encoding encoding) {
    return inputs % formats::block_size(encoding).weights == 0;
  };
  if (target_) {
    if (fits(*target_)) return *target_;
    const Format shorter = with_short_blocks(std::get<Format>(*target_));
    if (fits(shorter)) return shorter;
  }
  return is_usable(stored) ? stored : DType::f32;
}

}  // namespace stoker::models
