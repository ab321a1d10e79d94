#include "backends/cuda/kernels/matvec.cuh"
#include "backends/cuda/kernels/nf4.cuh"

namespace stoker::cuda {

template <class Product, class Out, int kTokens, int kRows, int kSteps, bool kHeadStart>
void matvec(const MatvecArguments& args) {
  stream_weight<Product, kTokens, kRows, kSteps, kHeadStart>(args, PlainSource{args},
                                                             PlainSink<Out>{args});
}

}  // namespace stoker::cuda
