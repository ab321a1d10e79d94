// Each family of operators adds its own rows.
#pragma once

#include "stoker/experimental/table.hpp"

namespace stoker::cpu {

void add_elementwise(experimental::Table& table);
void add_movement(experimental::Table& table);
void add_indexing(experimental::Table& table);
void add_embedding(experimental::Table& table);
void add_reductions(experimental::Table& table);
void add_norms(experimental::Table& table);
void add_norm_backward(experimental::Table& table);
void add_routing_backward(experimental::Table& table);
void add_training(experimental::Table& table);
void add_sampling(experimental::Table& table);
void add_quantization(experimental::Table& table);
void add_gemm(experimental::Table& table);
void add_matmul_libraries(experimental::Table& table);
void add_conv(experimental::Table& table);
void add_depthwise(experimental::Table& table);
void add_conv_backward(experimental::Table& table);
void add_gemv(experimental::Table& table);
void add_int8_matmul(experimental::Table& table);
void add_nf4_matmul(experimental::Table& table);
void add_rope(experimental::Table& table);
void add_tiled_attention(experimental::Table& table);
void add_split_attention(experimental::Table& table);
void add_attention_backward(experimental::Table& table);
void add_causal_conv(experimental::Table& table);
void add_state_space_backward(experimental::Table& table);
void add_scans(experimental::Table& table);

}  // namespace stoker::cpu
