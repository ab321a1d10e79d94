#include "stoker/quantize_model.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "formats/gguf_writer.hpp"
#include "formats/hub/hub.hpp"
#include "models/gguf_metadata.hpp"
#include "models/stager.hpp"
#include "models/weight_types.hpp"
#include "stoker/stoker.hpp"

namespace stoker {
namespace models {
namespace {

using formats::Encoding;
using formats::StoredTensor;

/// How one tensor gets into the file.
struct Conversion {
  StoredTensor source;
  StoredTensor target;
  bool transposed = false;
  /// If not 0: heads of this size have the two halves of their rows interleaved, as llama.cpp's
  /// rope expects of a Llama.
  std::int64_t interleaved_head = 0;
};

/// Gives each of a checkpoint's tensors its name and type in the file.
class Planner {
 public:
  Planner(const Checkpoint& checkpoint, const WeightTypes& types, const std::string& architecture)
      : checkpoint_(checkpoint),
        config_(checkpoint.config),
        from_(checkpoint.names),
        to_(gguf_names(architecture == "gpt2")),
        types_(types),
        interleaves_(architecture == "llama" && !config_.rope->interleaved),
        unused_(checkpoint.tensors) {}

  std::vector<Conversion> plan() && {
    add_embeddings();
    if (!config_.rope) {
      add({from_.positions, to_.positions}, ".weight", {config_.trained_context, config_.width});
    }
    for (std::size_t index = 0; index < config_.layers.size(); ++index) add_layer(index);
    add_norm({from_.final_norm, to_.final_norm}, config_.width);
    expect_all_taken(checkpoint_, unused_);
    return std::move(conversions_);
  }

 private:
  struct Module {
    std::string from;
    std::string to;
  };

  /// As f32.
  Conversion& add(const Module& module, const char* kind, const Dims& shape) {
    const StoredTensor source = take_tensor(checkpoint_, unused_, module.from + kind, shape);
    return conversions_.emplace_back(
        Conversion{source, {module.to + kind, source.file, DType::f32, shape}});
  }

  /// Exporters keep either copy of tied embeddings, or both. Two that differ are not tied.
  void add_embeddings() {
    const Dims shape{config_.vocabulary, config_.width};
    const auto holds = [&](const std::string& module) {
      return unused_.contains(module + ".weight");
    };
    const bool output_only =
        config_.tied_embeddings && !holds(from_.embedding) && holds(from_.output);
    add({output_only ? from_.output : from_.embedding, to_.embedding}, ".weight", shape);
    if (!config_.tied_embeddings || holds(from_.output)) {
      add({from_.output, to_.output}, ".weight", shape);
      if (config_.tied_embeddings &&
          formats::have_same_content(conversions_[0].source, conversions_[1].source)) {
        conversions_.pop_back();
      }
    }
    conversions_.front().target.encoding =
        types_.of_matrix(conversions_.front().source.encoding, config_.width);
    conversions_.back().target.encoding =
        types_.of_output(conversions_.back().source.encoding, config_.width);
  }

  void add_norm(const Module& module, std::int64_t size) {
    add(module, ".weight", {size});
    if (config_.norm == NormKind::layer) add(module, ".bias", {size});
  }

  void add_linear(const Module& module, const Dims& shape, bool has_bias, bool rotated = false) {
    const std::int64_t head = rotated && interleaves_ ? config_.head_size : 0;
    const bool transposed = from_.transposed_layers;
    Conversion& matrix = add(module, ".weight", transposed ? Dims{shape[1], shape[0]} : shape);
    matrix.target.shape = shape;
    matrix.target.encoding = types_.of_matrix(matrix.source.encoding, shape[1]);
    matrix.transposed = transposed;
    matrix.interleaved_head = head;
    if (has_bias) add(module, ".bias", {shape[0]}).interleaved_head = head;
  }

  void add_layer(std::size_t index) {
    const auto module = [&](const std::string& from, const std::string& to) {
      return Module{text("{}.{}.{}", from_.layers, index, from),
                    text("{}.{}.{}", to_.layers, index, to)};
    };
    const std::int64_t width = config_.width;
    const std::int64_t queries = config_.heads * config_.head_size;
    const std::int64_t keys = config_.kv_heads * config_.head_size;
    add_norm(module(from_.attention_norm, to_.attention_norm), width);
    for (std::size_t i = 0; i < to_.qkv.size(); ++i) {
      const std::int64_t outputs = to_.qkv.size() == 1 ? queries + 2 * keys
                                   : i == 0            ? queries
                                                       : keys;
      add_linear(module(from_.qkv[i], to_.qkv[i]), {outputs, width}, config_.qkv_bias, i < 2);
    }
    if (config_.normalizes_heads) {
      add_norm(module(from_.query_norm, to_.query_norm), config_.head_size);
      add_norm(module(from_.key_norm, to_.key_norm), config_.head_size);
    }
    add_linear(module(from_.attention_output, to_.attention_output), {width, queries},
               config_.attention_output_bias);
    add_norm(module(from_.mlp_norm, to_.mlp_norm), width);
    for (std::size_t i = 0; i < to_.mlp_input.size(); ++i) {
      add_linear(module(from_.mlp_input[i], to_.mlp_input[i]), {config_.mlp_width, width},
                 config_.mlp_bias);
    }
    add_linear(module(from_.mlp_output, to_.mlp_output), {width, config_.mlp_width},
               config_.mlp_bias);
  }

  const Checkpoint& checkpoint_;
  const Config& config_;
  const ModuleNames& from_;
  ModuleNames to_;
  const WeightTypes& types_;
  bool interleaves_;
  formats::StoredTensors unused_;
  std::vector<Conversion> conversions_;
};

/// Dense, on the host.
Tensor convert(const Conversion& conversion, Stager& stager) {
  const auto& [source, target, transposed, head] = conversion;
  Tensor staged = stager.stage({&source, 1}, transposed ? DType::f32 : target.encoding);
  if (transposed) {
    const auto* format = std::get_if<Format>(&target.encoding);
    return format ? quantize(staged.transpose(0, 1), {*format})
                  : cast(staged.transpose(0, 1), {.to = std::get<DType>(target.encoding)});
  }
  if (head == 0) return staged;
  return copy(staged.reshape({target.shape[0] / head, 2, head / 2, -1}).transpose(1, 2));
}

QuantizedModel write_file(const Checkpoint& checkpoint, Encoding format, const Device& host,
                          const std::function<void(std::int64_t, std::int64_t)>& on_progress,
                          formats::GgufWriter& writer) {
  const GgufMetadata metadata = gguf_metadata(checkpoint, format);
  const WeightTypes types(checkpoint.tensors, std::string(formats::name_of(format)));
  const std::vector<Conversion> conversions =
      Planner(checkpoint, types, metadata.architecture).plan();

  QuantizedModel written;
  std::vector<StoredTensor> listed;
  std::int64_t total = 0;
  for (const Conversion& conversion : conversions) {
    listed.push_back(conversion.target);
    total += conversion.source.bytes();
    written.weight_bytes[std::string(formats::name_of(listed.back().encoding))] +=
        listed.back().bytes();
  }
  const std::vector<float>& divisors = metadata.rope_divisors;
  if (!divisors.empty())
    listed.push_back({"rope_freqs.weight", {}, DType::f32, {std::ssize(divisors)}});
  writer.write_header(metadata.entries, listed);

  std::int64_t done = 0;
  Stager stager(host, [&](std::int64_t bytes) { on_progress(done += bytes, total); });
  for (const Conversion& conversion : conversions) {
    const Tensor converted = convert(conversion, stager);
    writer.write_tensor({static_cast<const char*>(converted.data()),
                         static_cast<std::size_t>(conversion.target.bytes())});
  }
  writer.write_tensor(
      {reinterpret_cast<const char*>(divisors.data()), divisors.size() * sizeof(float)});
  written.file_bytes = writer.publish();
  return written;
}

}  // namespace
}  // namespace models

QuantizedModel quantize_model(std::string_view source, const std::string& path,
                              const QuantizeModelOptions& options) try {
  const std::optional<formats::Encoding> format = formats::find_encoding(options.format);
  require(format.has_value(), "the format must be f32, f16, bf16 or one such as q4_0, got '{}'",
          options.format);
  models::expect_runnable_format(*format);
  const Device host = Device::open("cpu", {.threads = options.threads});
  formats::GgufWriter writer(path);  // So that a bad path is found before any download.

  const auto report = [&](Progress::Stage stage, std::string_view name, std::int64_t done,
                          std::int64_t total) {
    if (options.on_progress) options.on_progress({stage, name, done, total});
  };
  const models::Checkpoint checkpoint = models::open_checkpoint(
      formats::locate_model(source, std::bind_front(report, Progress::Stage::download)));
  return models::write_file(checkpoint, *format, host,
                            std::bind_front(report, Progress::Stage::load, source), writer);
} catch (const std::bad_alloc&) {
  fail(ErrorCode::out_of_memory, "there is not enough host memory to quantise the model");
}

}  // namespace stoker
