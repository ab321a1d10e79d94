#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "core/names.hpp"
#include "stoker/experimental/table.hpp"
#include "stoker/experimental/verify.hpp"
#include "support/full.hpp"

namespace stoker::test {

/// For the tests that would take too long on every row. Each kernel of each operator comes with
/// bf16, or else its first signature, and with one in 40 of the others, which `shift` changes.
/// Under `./dev test --full`, all come.
inline std::vector<const experimental::Kernel*> some_rows(Backend backend, std::size_t shift = 0) {
  std::map<std::string, std::vector<const experimental::Kernel*>> kernels;
  for (const experimental::Kernel* row : experimental::table().kernels()) {
    if (row->backend == backend) kernels[row->op + " " + row->name].push_back(row);
  }
  const bool all = tests_are_full();
  std::vector<const experimental::Kernel*> chosen;
  for (const auto& [name, rows] : kernels) {
    const auto half =
        std::ranges::find(rows, DType::bf16, [](auto* row) { return row->dtypes[0]; });
    const experimental::Kernel* certain = half != rows.end() ? *half : rows.front();
    ++shift;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (all || rows[i] == certain || (i + shift) % 40 == 0) chosen.push_back(rows[i]);
    }
  }
  return chosen;
}

inline void expect_guarantees_kept(const std::vector<const experimental::Kernel*>& rows,
                                   const Device& device) {
  int checked = 0;
  for (const experimental::Kernel* row : rows) {
    const experimental::Verdict verdict = verify(*row, device);
    EXPECT_EQ(verdict.failure, "") << text("{} {} [{}]", row->op, row->name, join(row->dtypes));
    checked += verdict.checked;
  }
  EXPECT_GT(checked, 0);
}

}  // namespace stoker::test
