#pragma once

#include <functional>

#include "ops/index_map.hpp"

namespace stoker {

using MoveFunction = std::function<void(const experimental::Call&, const ops::IndexMap&)>;

/// A row of embedding_backward from one of index_add, whose base is then one row of zeros that
/// `move` writes in the workspace.
experimental::Kernel as_embedding_backward(const experimental::Kernel& index_add,
                                           MoveFunction move);

}  // namespace stoker
