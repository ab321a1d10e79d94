// The kernel library. Each operator returns its result, and has an `_into` form that writes it to
// a given tensor, which may be a view. Calls are safe from many threads.
#pragma once

#include "stoker/capture.hpp"
#include "stoker/contract.hpp"
#include "stoker/device.hpp"
#include "stoker/error.hpp"
#include "stoker/expr.hpp"
#include "stoker/ops/attention.hpp"
#include "stoker/ops/conv.hpp"
#include "stoker/ops/conv_scan_backward.hpp"
#include "stoker/ops/elementwise.hpp"
#include "stoker/ops/indexing.hpp"
#include "stoker/ops/matmul.hpp"
#include "stoker/ops/movement.hpp"
#include "stoker/ops/norm.hpp"
#include "stoker/ops/quant.hpp"
#include "stoker/ops/reduce.hpp"
#include "stoker/ops/sampling.hpp"
#include "stoker/ops/state_space.hpp"
#include "stoker/packed_weight.hpp"
#include "stoker/tensor.hpp"
