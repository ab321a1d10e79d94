// The built-in operators, by family.
#pragma once

#include <vector>

#include "stoker/experimental/operator.hpp"

namespace stoker::ops {

std::vector<experimental::Operator> elementwise_operators();
std::vector<experimental::Operator> cast_operators();
std::vector<experimental::Operator> movement_operators();
std::vector<experimental::Operator> indexing_operators();
std::vector<experimental::Operator> cache_write_operators();
std::vector<experimental::Operator> embedding_operators();
std::vector<experimental::Operator> reduce_operators();
std::vector<experimental::Operator> norm_operators();
std::vector<experimental::Operator> norm_backward_operators();
std::vector<experimental::Operator> routing_backward_operators();
std::vector<experimental::Operator> loss_operators();
std::vector<experimental::Operator> optimizer_operators();
std::vector<experimental::Operator> matmul_operators();
std::vector<experimental::Operator> conv_operators();
std::vector<experimental::Operator> conv_backward_operators();
std::vector<experimental::Operator> quant_operators();
std::vector<experimental::Operator> quant_matmul_operators();
std::vector<experimental::Operator> rope_operators();
std::vector<experimental::Operator> attention_operators();
std::vector<experimental::Operator> sampling_operators();
std::vector<experimental::Operator> state_space_operators();
std::vector<experimental::Operator> state_space_backward_operators();

}  // namespace stoker::ops
