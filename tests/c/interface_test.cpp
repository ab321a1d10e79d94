// The C interface, as a binding uses it.
#include <dlpack/dlpack.h>
#include <gmock/gmock.h>

#include <deque>
#include <thread>

#include "core/fail.hpp"
#include "stoker/dlpack.hpp"
#include "stoker/experimental/table.hpp"
#include "stoker/experimental/verify.hpp"
#include "stoker/stoker.h"

namespace stoker {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Floats = std::array<float, 4>;

constexpr std::array<std::int64_t, 2> kSquare = {2, 2};

MATCHER_P2(fails_with, status, message, "") {
  *result_listener << stoker_last_error();
  return arg == status && testing::Value(stoker_last_error(), HasSubstr(message));
}

auto is_refused(const char* message) { return fails_with(STOKER_INVALID_ARGUMENT, message); }

class CInterface : public testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(stoker_device_open("cpu", nullptr, &cpu), STOKER_OK); }
  void TearDown() override {
    stoker_device_release(cpu);
    for (stoker_tensor* tensor : tensors_) stoker_tensor_release(tensor);
  }

  /// For a handle that is released with the test.
  stoker_tensor** place() { return &tensors_.emplace_back(); }

  stoker_tensor* wrap(Floats& values) {
    stoker_tensor** x = place();
    EXPECT_EQ(stoker_tensor_wrap(cpu, "f32", 2, kSquare.data(), nullptr, values.data(), x), 0);
    return *x;
  }

  static stoker_status call(const char* op, const std::vector<stoker_tensor*>& inputs,
                            std::span<stoker_tensor*> outputs,
                            const std::vector<stoker_parameter>& parameters = {},
                            const stoker_contract* contract = nullptr) {
    const stoker_arguments arguments{sizeof(arguments), inputs.data(),  inputs.size(),
                                     outputs.data(),    outputs.size(), parameters.data(),
                                     parameters.size(), contract};
    return stoker_call(op, &arguments);
  }

  stoker_device* cpu = nullptr;

 private:
  std::deque<stoker_tensor*> tensors_;
};

/// It points into `value`, and is absent if that is.
std::optional<stoker_parameter> to_c(const char* name, const experimental::Value& value) {
  if (const auto* x = std::get_if<bool>(&value)) return {STOKER_BOOL(name, *x)};
  if (const auto* x = std::get_if<std::int64_t>(&value)) return {STOKER_INTEGER(name, *x)};
  if (const auto* x = std::get_if<double>(&value)) return {STOKER_REAL(name, *x)};
  if (const auto* x = std::get_if<std::string>(&value)) return {STOKER_TEXT(name, x->c_str())};
  if (const auto* x = std::get_if<experimental::Integers>(&value)) {
    return {STOKER_INTEGERS(name, x->data(), x->size())};
  }
  return std::nullopt;
}

std::vector<std::byte> bytes_of(const Tensor& tensor) {
  std::vector<std::byte> bytes(tensor.numel() * size_of(tensor.dtype()));
  tensor.read(bytes);
  return bytes;
}

TEST_F(CInterface, CallsEveryOperatorByNameAsCppDoes) {
  const Device device = Device::open("cpu");
  std::size_t count = 0;
  ASSERT_EQ(stoker_operator_count(&count), STOKER_OK);
  ASSERT_EQ(count, experimental::table().operators().size());
  for (std::size_t index = 0; index < count; ++index) {
    stoker_operator_info info{sizeof(info)};
    ASSERT_EQ(stoker_operator_describe(index, &info), STOKER_OK);
    SCOPED_TRACE(info.name);
    const experimental::Operator& op = experimental::table().find(info.name);
    EXPECT_STREQ(info.inputs[0], op.inputs[0].name.c_str());
    EXPECT_EQ(info.outputs[op.outputs.size()], nullptr);
    const experimental::Sample sample = op.samples(op.signatures.front()).front();

    std::vector<stoker_tensor*> inputs;
    for (const Tensor& x : make_inputs(op, sample, device, false)) {
      stoker_tensor** handle = place();
      if (x.defined()) stoker_tensor_from_dlpack(cpu, to_dlpack(x), handle);
      inputs.push_back(*handle);
    }
    std::deque<experimental::Value> values;
    std::vector<stoker_parameter> parameters;
    for (std::size_t i = 0; sample.options && info.parameters[i] != nullptr; ++i) {
      experimental::Value& value = values.emplace_back(op.parameters[i].get(sample.options.get()));
      if (const auto* formula = std::get_if<Formula>(&value)) value = to_string(*formula);
      if (const auto given = to_c(info.parameters[i], value)) parameters.push_back(*given);
    }
    std::vector<stoker_tensor*> outputs(op.outputs.size());
    ASSERT_EQ(call(info.name, inputs, outputs, parameters), STOKER_OK) << stoker_last_error();

    const std::vector<Tensor> same_inputs = make_inputs(op, sample, device, false);
    std::vector<const Tensor*> pointers;
    pointers.reserve(same_inputs.size());
    for (const Tensor& x : same_inputs) pointers.push_back(&x);
    std::vector<Tensor> expected(outputs.size());
    dispatch(op, pointers, expected, {.options = sample.options.get()});
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      *place() = outputs[i];
      ASSERT_EQ(outputs[i] != nullptr, expected[i].defined());
      DLManagedTensorVersioned* shared = nullptr;
      if (stoker_tensor_to_dlpack(outputs[i], &shared) != STOKER_OK) continue;
      EXPECT_EQ(bytes_of(from_dlpack(device, shared)), bytes_of(expected[i]));
    }
  }
}

TEST_F(CInterface, MultipliesByAPackedView) {
  Floats values = {1, 2, 3, 4};
  Floats product{};
  stoker_tensor* x = wrap(values);
  stoker_tensor* y = wrap(product);
  stoker_tensor** turned = place();
  stoker_tensor** packed = place();
  const std::array<std::int64_t, 2> strides = {1, 2};
  ASSERT_EQ(stoker_tensor_view(x, 2, kSquare.data(), strides.data(), 0, turned), STOKER_OK);
  stoker_tensor_info info{sizeof(info)};
  ASSERT_EQ(stoker_tensor_describe(*turned, &info), STOKER_OK);
  EXPECT_EQ(text("{} {} {} {}", info.device, info.dtype, info.rank, info.strides[1]),
            "cpu f32 2 2");
  EXPECT_EQ(info.data, values.data());

  ASSERT_EQ(stoker_tensor_pack(*turned, nullptr, packed), STOKER_OK);
  ASSERT_EQ(call("matmul", {x, *packed}, {&y, 1}), STOKER_OK);
  EXPECT_THAT(product, ElementsAre(5, 11, 11, 25));
  EXPECT_THAT(stoker_tensor_read(*packed, product.data(), 16), is_refused("packed weight"));
}

TEST_F(CInterface, NamesTheCauseOfEachRefusal) {
  Floats values{};
  stoker_tensor* x = wrap(values);
  const std::span y(place(), 1);
  EXPECT_THAT(call("nothing", {x}, y), is_refused("no operator 'nothing'"));
  EXPECT_THAT(call(nullptr, {x}, y), is_refused("op is null"));
  EXPECT_THAT(call("add", {x, nullptr}, y), is_refused("add: the input b is missing"));
  EXPECT_THAT(call("neg", {x}, {}), is_refused("neg: there is no place for the output y"));
  EXPECT_THAT(call("neg", {x}, y, {STOKER_BOOL("k", 1)}), is_refused("parameter k; it has none"));
  EXPECT_THAT(call("topk", {x}, y, {STOKER_REAL("k", 1)}), is_refused("topk: k: expected an int"));
  EXPECT_THAT(call("cast", {x}, y, {STOKER_TEXT("to", nullptr)}), is_refused("text is null"));
  const stoker_contract contract{sizeof(contract), 3};
  EXPECT_THAT(call("neg", {x}, y, {}, &contract), is_refused("no precision 3"));
  EXPECT_EQ(y[0], nullptr);

  stoker_tensor* made = x;
  EXPECT_THAT(stoker_tensor_empty(cpu, "f32", 9, kSquare.data(), &made), is_refused("8 axes"));
  EXPECT_EQ(made, nullptr);
  const std::int64_t huge = std::int64_t{1} << 55;
  EXPECT_THAT(stoker_tensor_empty(cpu, "u8", 1, &huge, &made),
              fails_with(STOKER_OUT_OF_MEMORY, "out of memory"));
  stoker_device* other = nullptr;
  EXPECT_THAT(stoker_device_open("cuda:99", nullptr, &other), fails_with(STOKER_NO_DEVICE, "cuda"));
  EXPECT_THAT(stoker_device_with_stream(cpu, &made, &other), is_refused("takes no stream"));
  std::thread([] { EXPECT_STREQ(stoker_last_error(), ""); }).join();
}

TEST_F(CInterface, TakesTheStructsOfANewerHeaderUnlessTheyAskForMore) {
  struct NewerParameter {
    stoker_parameter known;
    std::int64_t added;
  };
  std::array<NewerParameter, 2> parameters = {
      {{STOKER_REAL("scale", 2), 0}, {STOKER_INTEGER("shift", 1), 0}}};
  for (NewerParameter& each : parameters) each.known.size = sizeof(each);
  Floats values = {1, 2, 3, 4};
  stoker_tensor* x = wrap(values);
  stoker_arguments arguments{sizeof(arguments), &x, 1, &x, 1, &parameters[0].known, 2};
  ASSERT_EQ(stoker_call("affine", &arguments), STOKER_OK);
  EXPECT_THAT(values, ElementsAre(3, 5, 7, 9));
  parameters[1].added = 1;
  EXPECT_THAT(stoker_call("affine", &arguments), fails_with(STOKER_UNSUPPORTED, "version 1"));
  arguments.size = 0;
  EXPECT_THAT(stoker_call("affine", &arguments), is_refused("size of arguments must be set"));

  struct {
    stoker_device_info known{sizeof(*this)};
    std::int64_t added = 1;
  } info;
  ASSERT_EQ(stoker_device_describe(0, &info.known), STOKER_OK);
  EXPECT_STREQ(info.known.name, "cpu");
  EXPECT_EQ(info.added, 0);
}

TEST_F(CInterface, HandsADlpackTensorBackOnceWhateverHappens) {
  Floats values = {1, 2, 3, 4};
  std::int64_t extent = 3;
  int returned = 0;
  DLManagedTensorVersioned lent{
      .version = {1, 0},
      .manager_ctx = &returned,
      .deleter = [](DLManagedTensorVersioned* self) { ++*static_cast<int*>(self->manager_ctx); },
      .flags = DLPACK_FLAG_BITMASK_READ_ONLY,
      .dl_tensor = {values.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &extent, nullptr, 4}};
  stoker_tensor* x = nullptr;
  ASSERT_EQ(stoker_tensor_from_dlpack(cpu, &lent, &x), STOKER_OK);
  Floats seen{};
  ASSERT_EQ(stoker_tensor_read(x, seen.data(), 12), STOKER_OK);
  EXPECT_THAT(seen, ElementsAre(2, 3, 4, 0));
  EXPECT_THAT(stoker_tensor_write(x, seen.data(), 12), is_refused("read-only"));
  EXPECT_THAT(call("neg", {x}, {&x, 1}), is_refused("read-only"));
  EXPECT_THAT(call("fill", {x}, {}, {STOKER_REAL("value", 0)}), is_refused("read-only"));

  DLManagedTensorVersioned* passed_on = nullptr;
  ASSERT_EQ(stoker_tensor_to_dlpack(x, &passed_on), STOKER_OK);
  stoker_tensor_release(x);
  EXPECT_EQ(passed_on->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
  EXPECT_EQ(returned, 0);
  passed_on->deleter(passed_on);
  EXPECT_EQ(returned, 1);

  EXPECT_THAT(stoker_tensor_from_dlpack(nullptr, &lent, &x), is_refused("device is null"));
  lent.dl_tensor.dtype.lanes = 4;
  EXPECT_THAT(stoker_tensor_from_dlpack(cpu, &lent, &x), is_refused("float32x4"));
  lent.dl_tensor.device.device_type = kDLCUDA;
  EXPECT_THAT(stoker_tensor_from_dlpack(cpu, &lent, &x), is_refused("cpu cannot use memory"));
  EXPECT_EQ(returned, 4);
}

TEST_F(CInterface, TakesMemoryFromTheCallersAllocatorAndReturnsIt) {
  std::size_t held = 0;
  const stoker_device_options options{.size = sizeof(options),
                                      .allocate =
                                          [](void* user, std::size_t bytes) {
                                            *static_cast<std::size_t*>(user) += bytes;
                                            return operator new(bytes, std::align_val_t{64});
                                          },
                                      .release =
                                          [](void* user, void* data, std::size_t bytes) {
                                            *static_cast<std::size_t*>(user) -= bytes;
                                            operator delete(data, std::align_val_t{64});
                                          },
                                      .user = &held};
  stoker_device* device = nullptr;
  stoker_tensor* x = nullptr;
  ASSERT_EQ(stoker_device_open("cpu", &options, &device), STOKER_OK);
  ASSERT_EQ(stoker_tensor_empty(device, "f16", 2, kSquare.data(), &x), STOKER_OK);
  stoker_device_release(device);
  EXPECT_EQ(held, 8);
  stoker_tensor_release(x);
  EXPECT_EQ(held, 0);
}

TEST_F(CInterface, EndsACaptureWhoseCallbackFails) {
  stoker_plan* plan = nullptr;
  const auto fails = [](void*) { return call("neg", {}, {}); };
  const auto throws = [](void*) -> stoker_status { throw std::logic_error("from C++"); };
  EXPECT_THAT(stoker_capture(cpu, fails, nullptr, &plan), is_refused("neg: there is no place"));
  EXPECT_THAT(stoker_capture(cpu, throws, nullptr, &plan), fails_with(STOKER_INTERNAL, "from C++"));
  EXPECT_THAT(stoker_plan_run(plan), is_refused("plan is null"));
}

TEST_F(CInterface, SendsLogLinesToTheCallbackUntilThatIsRemoved) {
  std::string lines;
  const auto append = [](void* user, const char* line) {
    *static_cast<std::string*>(user) += line;
  };
  testing::internal::CaptureStderr();
  ASSERT_EQ(stoker_set_log(append, &lines), STOKER_OK);
  warn("first");
  ASSERT_EQ(stoker_set_log(nullptr, nullptr), STOKER_OK);
  warn("second");
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "stoker: second\n");
  EXPECT_EQ(lines, "first");
}

}  // namespace
}  // namespace stoker
