/* Stoker from C: tensors, operators by name, a plan and an error, on the best device present. */
#include <stdio.h>
#include <stdlib.h>
#include <stoker/stoker.h>

static void check(stoker_status status) {
  if (status == STOKER_OK) return;
  fprintf(stderr, "%s\n", stoker_last_error());
  exit(1);
}

static void log_line(void* file, const char* line) { fprintf(file, "[stoker] %s\n", line); }

/* Writes to `*y`, or makes it if that is null. */
static stoker_status apply(const char* op, stoker_tensor* a, stoker_tensor* b, stoker_tensor** y) {
  stoker_tensor* const inputs[] = {a, b};
  const stoker_arguments arguments = {.size = sizeof arguments,
                                      .inputs = inputs,
                                      .input_count = 2,
                                      .outputs = y,
                                      .output_count = 1};
  return stoker_call(op, &arguments);
}

/* x += x * x. The square is released within the capture, so it needs no memory of its own. */
static stoker_status add_square(void* user) {
  stoker_tensor* x = user;
  stoker_tensor* square = NULL;
  stoker_status status = apply("mul", x, x, &square);
  if (status == STOKER_OK) status = apply("add", x, square, &x);
  stoker_tensor_release(square);
  return status;
}

int main(void) {
  check(stoker_set_log(log_line, stderr));
  stoker_device* device = NULL;
  check(stoker_device_open("auto", NULL, &device));

  const int64_t shape[] = {2, 3};
  const float values[] = {0, 1, 2, 3, 4, 5};
  stoker_tensor* x = NULL;
  check(stoker_tensor_empty(device, "f32", 2, shape, &x));
  check(stoker_tensor_write(x, values, sizeof values));

  /* A plan checks its calls and finds their memory once. Running it only launches them. */
  stoker_plan* step = NULL;
  check(stoker_capture(device, add_square, x, &step));
  check(stoker_plan_run(step));
  check(stoker_plan_run(step));

  /* Parameters go by name, and a contract says what the kernel must promise. */
  const stoker_parameter axis = STOKER_INTEGER("dims", 1);
  const stoker_contract contract = {.size = sizeof contract, .batch_invariant = 1};
  stoker_tensor* sums = NULL;
  check(stoker_call("sum", &(stoker_arguments){.size = sizeof(stoker_arguments),
                                               .inputs = &x,
                                               .input_count = 1,
                                               .outputs = &sums,
                                               .output_count = 1,
                                               .parameters = &axis,
                                               .parameter_count = 1,
                                               .contract = &contract}));
  float results[2];
  check(stoker_tensor_read(sums, results, sizeof results));
  printf("Stoker %s gives %g and %g\n", stoker_version(), results[0], results[1]);

  stoker_tensor* product = NULL;
  const stoker_status refusal = apply("matmul", x, x, &product);
  printf("and refuses: %s\n", stoker_last_error());

  stoker_tensor_release(sums);
  stoker_tensor_release(x);
  stoker_plan_release(step);
  stoker_device_release(device);
  return results[0] == 48 && results[1] == 1506 && refusal == STOKER_INVALID_ARGUMENT ? 0 : 1;
}
