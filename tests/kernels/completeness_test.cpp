// The operators that Stoker promises. Rows are registered whether or not their device is present.
#include <algorithm>
#include <sstream>

#include "core/names.hpp"
#include "kernels/support.hpp"

namespace stoker::test {
namespace {

constexpr const char* kPromised = R"(
  add sub mul div maximum minimum pow remainder swiglu affine clamp pow_int
  neg abs square sign relu step sqrt rsqrt reciprocal exp expm1 log log1p sin cos tanh erf
  floor ceil round sigmoid silu softplus gelu_erf gelu_tanh
  eq ne lt le gt ge where masked_fill cast fused_expr
  sum mean amax amin argmax argmin sum_to_shape amax_to_shape cumsum
  contiguous copy fill transpose concat flip roll triu tril pad
  index_select embedding gather index_add scatter_add nonzero
  softmax log_softmax rms_norm add_rms_norm layer_norm
  matmul matmul_bias matmul_rows matmul_quant matmul_nf4 quantize dequantize
  conv2d conv_transpose2d causal_conv1d selective_scan ssd_scan
  rope attention causal_attention cached_attention paged_attention topk sample
  cache_write cache_write_at cache_write_ring paged_cache_write
  cross_entropy cross_entropy_with_grad adamw_update
  softmax_backward log_softmax_backward rms_norm_backward layer_norm_backward pow_int_backward
  amax_to_shape_backward pad_backward embedding_backward
  attention_backward causal_attention_backward rope_backward
  conv2d_backward conv_transpose2d_backward causal_conv1d_backward
  selective_scan_backward ssd_scan_backward)";

TEST(EveryPromisedOperator, HasARepeatableRowForEachSignatureOnEveryBackend) {
  const std::vector<const experimental::Kernel*> all = experimental::table().kernels();
  std::istringstream names(kPromised);
  for (std::string name; names >> name;) {
    const experimental::Operator& op = experimental::table().find(name);
    EXPECT_FALSE(op.signatures.empty()) << name;
    std::vector<const experimental::Kernel*> rows = all;
    std::erase_if(rows, [&](const experimental::Kernel* row) {
      return row->op != name || row->packed || !row->guarantee->repeatable;
    });
    for (const Backend backend : {Backend::cpu, Backend::cuda, Backend::vulkan}) {
      for (const experimental::Signature& dtypes : op.signatures) {
        EXPECT_TRUE(std::ranges::any_of(rows, [&](const experimental::Kernel* row) {
          return row->backend == backend && row->dtypes == dtypes;
        })) << text("{} [{}] on {}", name, join(dtypes), backend);
      }
    }
  }
}

}  // namespace
}  // namespace stoker::test
