#include "models/weight_types.hpp"

#include <algorithm>
#include <map>

#include "core/fail.hpp"

namespace stoker::models {
namespace {

using formats::Encoding;

bool is_usable(Encoding encoding) {
  const auto* dtype = std::get_if<DType>(&encoding);
  return dtype == nullptr ? encoding != Encoding(Format::nf4) : is_model_dtype(*dtype);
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

double bytes_per_weight(Encoding encoding) {
  const BlockSize block = formats::block_size(encoding);
  return static_cast<double>(block.bytes) / static_cast<double>(block.weights);
}

bool is_finer(Encoding a, Encoding b) { return bytes_per_weight(a) > bytes_per_weight(b); }

/// The smallest format with blocks of 32 that is no coarser than one with blocks of 256.
Format with_short_blocks(Format format) {
  switch (format) {
    case Format::q4_k: return Format::q4_0;
    case Format::q5_k: return Format::q5_0;
    case Format::q6_k:
    case Format::q8_k: return Format::q8_0;
    default: return Format::iq4_nl;
  }
}

/// `wanted` if rows of `inputs` are whole blocks of it, else what they are whole blocks of.
Encoding fitted(std::optional<Encoding> wanted, Encoding stored, std::int64_t inputs) {
  const auto fits = [&](Encoding encoding) {
    return inputs % formats::block_size(encoding).weights == 0;
  };
  if (wanted && fits(*wanted)) return *wanted;
  if (wanted && fits(Format::q4_0)) return with_short_blocks(std::get<Format>(*wanted));
  return is_usable(stored) ? stored : DType::f32;
}

}  // namespace

WeightTypes::WeightTypes(const formats::StoredTensors& tensors,
                         const std::optional<std::string>& requested)
    : target_(requested ? formats::find_encoding(*requested) : main_dtype(tensors)) {
  if (requested) {
    require(
        target_ && is_usable(*target_),
        "a model cannot have the dtype '{}'; expected f32, f16, bf16 or a GGUF format such as q4_0",
        *requested);
  }
}

Encoding WeightTypes::of_matrix(Encoding stored, std::int64_t inputs) const {
  return fitted(target_, stored, inputs);
}

Encoding WeightTypes::of_output(Encoding stored, std::int64_t inputs) const {
  if (!target_ || !is_finer(Format::q6_k, *target_)) return of_matrix(stored, inputs);
  return is_finer(stored, Format::q6_k) ? fitted(Format::q6_k, stored, inputs) : stored;
}

}  // namespace stoker::models
