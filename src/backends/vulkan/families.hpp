// The Vulkan rows, by family.
#pragma once

#include <optional>

#include "stoker/experimental/table.hpp"

namespace stoker::vulkan {

void add_map_rows(experimental::Table& table);
void add_sweep_rows(experimental::Table& table);
void add_training_rows(experimental::Table& table);
void add_rope_rows(experimental::Table& table);
void add_movement_rows(experimental::Table& table);
void add_lookup_rows(experimental::Table& table);
void add_nf4_rows(experimental::Table& table);
void add_matvec_rows(experimental::Table& table);
void add_ordered_product_rows(experimental::Table& table);
void add_gemm_rows(experimental::Table& table);
void add_conv_rows(experimental::Table& table);
void add_conv_scan_backward_rows(experimental::Table& table);
void add_attention_rows(experimental::Table& table);
void add_attention_backward_rows(experimental::Table& table);
void add_sampling_rows(experimental::Table& table);
void add_state_space_rows(experimental::Table& table);

/// Whether the shader of an elementwise call need not guard subnormals.
bool formula_may_flush(const experimental::Call& call);

/// Copies or casts `x` into `out`, as a step of another row.
void dispatch_cast(const experimental::Call& call, const Tensor& out, const Tensor& x);

/// Returns what the shader reads, which must live until it has been queued.
Tensor pack_weight(const experimental::Call& call, const Tensor& weight,
                   std::optional<Format> format, void* address);

}  // namespace stoker::vulkan
