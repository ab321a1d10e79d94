// The CUDA rows, by family.
#pragma once

#include "stoker/experimental/table.hpp"

namespace stoker::cuda {

void add_elementwise_rows(experimental::Table& table);
void add_sweep_rows(experimental::Table& table);
void add_training_rows(experimental::Table& table);
void add_rope_rows(experimental::Table& table);
void add_movement_rows(experimental::Table& table);
void add_lookup_rows(experimental::Table& table);
void add_matmul_rows(experimental::Table& table);
void add_conv_rows(experimental::Table& table);
void add_conv_scan_backward_rows(experimental::Table& table);
void add_quant_matmul_rows(experimental::Table& table);
void add_staged_matmul_rows(experimental::Table& table);
void add_attention_rows(experimental::Table& table);
void add_attention_backward_rows(experimental::Table& table);
void add_sampling_rows(experimental::Table& table);
void add_state_space_rows(experimental::Table& table);

}  // namespace stoker::cuda
