#include "stoker/experimental/tuning.hpp"

#include <chrono>
#include <sstream>
#include <thread>

#include "core/fail.hpp"
#include "formats/support.hpp"
#include "kernels/support.hpp"
#include "stoker/experimental/timeline.hpp"
#include "stoker/experimental/verify.hpp"

namespace stoker::test {
namespace {

using namespace experimental;
using namespace testing;

/// An operator of its own, whose cost model is wrong by a thousand times: it prefers a row that
/// sleeps. The other sleeps too, except with one of its tilings.
class Tuning : public FolderTest {
 protected:
  static constexpr Tiling kQuick{.rows = 8};

  Tuning() {
    add_row("sleepy", 2, {});
    add_row("tiled", 1, {{.rows = 4}, kQuick});
  }
  ~Tuning() override { use_profile(""); }

  Tensor doubled(const Tensor& input, const Contract& contract = {}) const {
    Tensor y;
    dispatch(*op, std::array{&input}, {&y, 1}, {.contract = contract});
    return y;
  }

  /// The row and the tiling that a call runs with.
  std::string winner(const Tensor& input, const Contract& contract = {}) {
    doubled(input, contract);
    return last_run;
  }

  void tune_and_save(const Tensor& input) const {
    const Device& device = input.device();
    save_profile(profile(), device, tune(device, [&] { doubled(input); }, {.seconds = 0.05}));
  }

  [[nodiscard]] std::string profile() const { return path("profile.tsv"); }
  [[nodiscard]] std::string content() const {
    return (std::ostringstream() << std::ifstream(profile()).rdbuf()).str();
  }
  /// A line of a profile for `x`.
  [[nodiscard]] std::string entry(std::string_view choice) const {
    return text("cpu {}, threads={}\t{}(x f32 [2, 3]) -> y f32 [2, 3]\t{}",
                cpu().info().description, cpu().threads(), op->name, choice);
  }

  const Operator* op = &table().add(doubling());
  Tensor x = counting(cpu(), {2, 3});
  std::string last_run;

 private:
  void add_row(const std::string& name, double efficiency, std::vector<Tiling> tilings) {
    Kernel row = doubling_row(*op, name);
    row.guarantee->batch_invariant = true;
    row.efficiency = {efficiency, efficiency};
    row.tilings = std::move(tilings);
    row.run = [this, name, run = row.run](const Call& call) {
      if (call.tiling != kQuick)
        std::this_thread::sleep_for(std::chrono::milliseconds(name == "sleepy" ? 10 : 3));
      last_run = text("{} {}", name, call.tiling);
      run(call);
    };
    table().add(std::move(row));
  }
};

TEST_F(Tuning, ChangesTheChoiceOnlyOnceItsProfileIsInUse) {
  tune_and_save(x);
  EXPECT_EQ(winner(x), "sleepy 0x0x0");
  use_profile(profile());
  EXPECT_EQ(winner(x), "tiled 8x0x0");
  EXPECT_TRUE(holds(doubled(x), {0, 2, 4, 6, 8, 10}));

  const Plan plan = capture(cpu(), [&] { doubled(x); });
  use_profile("");
  EXPECT_EQ(winner(x), "sleepy 0x0x0");
  plan.run();
  EXPECT_EQ(last_run, "tiled 8x0x0");
}

TEST_F(Tuning, AnEntryServesOnlyItsOwnCallAndDevice) {
  tune_and_save(x);
  use_profile(profile());
  EXPECT_EQ(winner(x.reshape({3, 2})), "sleepy 0x0x0");
  EXPECT_EQ(winner(counting(cpu(), {3, 2}).transpose(0, 1)), "sleepy 0x0x0");
  EXPECT_EQ(winner(x, {.precision = Precision::fast}), "sleepy 0x0x0");
  EXPECT_EQ(winner(x, {.batch_invariant = true}), "sleepy 0x0x0");
  EXPECT_EQ(winner(x.to(Device::open("cpu", {.threads = cpu().threads() + 1}))), "sleepy 0x0x0");
}

TEST_F(Tuning, SavingKeepsTheOtherEntries) {
  const Tensor other = counting(cpu(), {5});
  tune_and_save(x);
  tune_and_save(other);
  use_profile(profile());
  EXPECT_EQ(winner(x), "tiled 8x0x0");
  EXPECT_EQ(winner(other), "tiled 8x0x0");
}

TEST_F(Tuning, SeesCapturedCallsAndLeavesTheirResultsAlone) {
  Tensor y;
  Plan plan;
  const auto calls = [&] {
    plan = capture(cpu(), [&] { y = doubled(doubled(x).reshape({6})); });
    plan.run();
  };
  calls();
  const std::size_t temporary_bytes = plan.temporary_bytes();
  const std::vector<Tuned> results = tune(cpu(), calls, {.seconds = 0});
  ASSERT_EQ(results.size(), 2);
  EXPECT_THAT(results[1].call, EndsWith("(x f32 [6]) -> y f32 [6]"));
  EXPECT_EQ(results[1].untuned.choice.row->name, "sleepy");
  EXPECT_EQ(plan.temporary_bytes(), temporary_bytes);
  EXPECT_TRUE(holds(y, {0, 4, 8, 12, 16, 20}));
}

TEST_F(Tuning, ReadsVersionOneHoweverItWasSaved) {
  const std::string line = entry("tiled\t1\t4x0x0");
  for (const std::string& file :
       {"stoker-profile 1\n# device\tcall\trow\trevision\ttiling\n" + line + "\n",
        "\xEF\xBB\xBFstoker-profile 1\r\n\r\n" + line + "\r\n", "stoker-profile 1\n" + line}) {
    write("profile.tsv", file);
    use_profile(profile());
    EXPECT_EQ(winner(x), "tiled 4x0x0");
  }
}

TEST_F(Tuning, IgnoresAStaleEntryAndSaysSoOnce) {
  for (const char* stale : {"tiled\t2\t8x0x0", "gone\t1\t0x0x0", "tiled\t1\t9x0x0"}) {
    write("profile.tsv", "stoker-profile 1\n" + entry(stale));
    use_profile(profile());
    internal::CaptureStderr();
    EXPECT_EQ(winner(x), "sleepy 0x0x0");
    EXPECT_EQ(winner(x), "sleepy 0x0x0");
    EXPECT_THAT(internal::GetCapturedStderr(),
                MatchesRegex("stoker: the profile is stale for [^\n]*\n"));
  }
}

TEST_F(Tuning, AProfileCannotBreakTheContract) {
  Kernel rough = doubling_row(*op, "rough");
  rough.guarantee->precision = Precision::fast;
  table().add(rough);
  write("profile.tsv", "stoker-profile 1\n" + entry("rough\t1\t0x0x0"));
  use_profile(profile());
  EXPECT_EQ(winner(x), "sleepy 0x0x0");
}

TEST_F(Tuning, RefusesAFileThatItCannotReadAndLeavesItWhole) {
  EXPECT_FAILS(io, "No such file", use_profile(profile()));
  for (const auto& [file, code, words] :
       std::initializer_list<std::tuple<const char*, ErrorCode, const char*>>{
           {"notes\n", ErrorCode::bad_file, "is not a profile"},
           {"stoker-profile 1\n\ncpu\tadd\n", ErrorCode::bad_file, "line 3: expected 5 fields"},
           {"stoker-profile 2\n", ErrorCode::unsupported, "has version 2"}}) {
    write("profile.tsv", file);
    EXPECT_TRUE(fails(code, words, [&] { use_profile(profile()); }));
    EXPECT_TRUE(fails(code, words, [&] { save_profile(profile(), cpu(), {}); }));
    EXPECT_EQ(content(), file);
  }
  write("profile.tsv", "stoker-profile 1" + std::string(300'000, '\n'));
  EXPECT_FAILS(bad_file, "limit of 262144 lines", use_profile(profile()));
}

TEST_F(Tuning, VerifyTriesEveryTiling) {
  Kernel row = doubling_row(*op, "suspect");
  row.tilings = {{.rows = 1}, {.rows = 2}, {.rows = 3}};
  row.run = [run = row.run](const Call& call) {
    if (call.tiling.rows != 3) run(call);
  };
  EXPECT_THAT(verify(table().add(row), cpu()).failure, HasSubstr("tiled 3x0x0"));
}

TEST_F(Tuning, RefusesATilingThatTheRowLacks) {
  const Kernel& row = table().add(doubling_row(*op, "plain"));
  Tensor y;
  const Tensor& input = x;
  EXPECT_REFUSED("has no tiling 8x0x0",
                 dispatch(*op, std::array{&input}, {&y, 1}, {.only = &row, .tiling = kQuick}));
}

TEST_F(Tuning, ExplainsAHugeCallWithoutRunningIt) {
  const std::optional<Outline> inputs[]{Outline{DType::f32, {1 << 20, 1 << 20}}};
  const Explanation found = explain(*op, inputs, cpu());
  ASSERT_EQ(found.bids.size(), 2);
  EXPECT_DOUBLE_EQ(2 * found.bids[0].seconds, found.bids[1].seconds);
  EXPECT_EQ(found.winner->row->name, "sleepy");
  EXPECT_EQ(found.cost.bytes, 8 * 0x1p40);
  EXPECT_EQ(last_run, "");

  const Explanation strict = explain(*op, inputs, cpu(), nullptr, {Precision::strict});
  EXPECT_FALSE(strict.winner);
  EXPECT_STREQ(strict.bids[0].declined, "it is less precise than the contract asks");
}

/// Released profiles hold these words.
TEST(CallDescription, KeepsItsForm) {
  const std::optional<Outline> inputs[]{Outline{DType::bf16, {2, 64}, Dims{1, 2}},
                                        Outline{DType::bf16, {64, 3}, {}, Packing{}}};
  const MatmulOptions options{.out_dtype = DType::f32};
  EXPECT_EQ(explain(table().find("matmul"), inputs, cpu(), &options, {Precision::fast, false}).call,
            "matmul(a bf16 [2, 64] by [1, 2], b bf16 [64, 3] packed) -> y f32 [2, 3]; "
            "out_dtype=f32; fast; not repeatable");
}

using Timeline = OnEachDevice;
STOKER_ON_EACH_DEVICE(Timeline);

TEST_P(Timeline, HoldsEagerAndPlannedLaunchesInOrder) {
  const Tensor x = counting(device(), {2, 3});
  Tensor y;
  const Plan plan = capture(device(), [&] { y = add(x, x); });
  const std::vector<TimedLaunch> launches = timeline([&] {
    plan.run();
    y = mul(y, x);
  });
  ASSERT_EQ(launches.size(), 2);
  EXPECT_EQ(launches[0].row->op, "add");
  EXPECT_THAT(launches[1].call, StartsWith("mul("));
  EXPECT_GT(launches[0].seconds, 0);
  EXPECT_GE(launches[1].start, launches[0].start + launches[0].seconds);
  EXPECT_TRUE(holds(y, {0, 2, 8, 18, 32, 50}));
}

TEST(TimelineCost, CountsOnlyTheLiveKeys) {
  const Tensor q = random_floats(cpu(), {1, 2, 1, 16}, 1);
  const Tensor cache = random_floats(cpu(), {1, 2, 1000, 16}, 2);
  const AttentionOptions options{.kv_len = indices(cpu(), {10})};
  const std::vector<TimedLaunch> launches =
      timeline([&] { (void)attention(q, cache, cache, options); });
  ASSERT_EQ(launches.size(), 1);
  EXPECT_EQ(launches[0].cost.flops, 2 * 2 * 10 * (16 + 16));
}

}  // namespace
}  // namespace stoker::test
