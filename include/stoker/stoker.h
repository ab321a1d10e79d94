/* Stoker's C interface, for C99 and for other languages' bindings.
 *
 * - A function that can fail returns a status, and then `stoker_last_error` names the cause.
 * - A function that gives a handle writes it to its last argument, or null if it fails. Each handle
 *   is released once, in any order: a tensor keeps its device alive, and a plan its tensors.
 * - A struct begins with its size, which the caller sets to `sizeof`. Structs only ever gain
 *   trailing fields, and a field of 0 means the default. A null pointer to options means them all.
 * - Operators, parameters, dtypes and formats go by their names: "rms_norm", "eps", "bf16", "q4_k".
 * - Calls are safe from many threads. Callbacks must return: they may not throw or `longjmp`.
 */
#ifndef STOKER_STOKER_H
#define STOKER_STOKER_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Rises with each addition. A library serves every program that was built for its own or less. */
#define STOKER_ABI_VERSION 1

uint32_t stoker_abi_version(void);
/* The release, as in "0.1.0". */
const char* stoker_version(void);

/* Errors and the log */

typedef int32_t stoker_status;
enum {
  STOKER_OK = 0,
  STOKER_INVALID_ARGUMENT = 1, /* A shape, dtype or parameter that the call does not take. */
  STOKER_OUT_OF_RANGE = 2,     /* An index, held in a tensor, that points outside its target. */
  STOKER_NO_DEVICE = 3,        /* The device, or its driver, is absent. */
  STOKER_NO_KERNEL = 4,        /* No kernel fits the call and its contract. */
  STOKER_OUT_OF_MEMORY = 5,
  STOKER_DEVICE_FAILURE = 6, /* The driver or a vendor library reported a fault. */
  STOKER_BAD_FILE = 7,
  STOKER_UNSUPPORTED = 8, /* Such as a field that this version of the library does not know. */
  STOKER_IO = 9,
  STOKER_INTERNAL = 10 /* Anything else. */
};

/* The message of this thread's last failure. It lasts until the next. */
const char* stoker_last_error(void);

/* Sends log lines to `log`, or to standard error again if that is null. It gets one at a time, on
 * any thread, and must not call Stoker. Once this returns, the previous one is no longer in use. */
stoker_status stoker_set_log(void (*log)(void* user, const char* line), void* user);

/* Devices */

typedef struct stoker_device stoker_device;

typedef struct stoker_device_options {
  size_t size;
  /* For the CPU. 0 takes as many as the affinity mask and the cgroup quota allow. */
  int64_t threads;
  /* For CUDA: a `cudaStream_t` of the primary context. */
  void* stream;
  /* Your allocator, for all tensors, workspaces and plans. `allocate` gives device memory aligned
   * to 64 bytes, or null. Work that is already queued may still use what `release` is given. */
  void* (*allocate)(void* user, size_t bytes);
  void (*release)(void* user, void* data, size_t bytes);
  void* user;
} stoker_device_options;

/* Its texts last as long as the process. */
typedef struct stoker_device_info {
  size_t size;
  const char* name; /* What `stoker_device_open` takes. */
  const char* description;
  const char* why_absent; /* Null for a device that can be opened. */
  size_t memory_bytes;
} stoker_device_info;

/* Every device found, and one entry with `why_absent` for each backend that has none. */
stoker_status stoker_device_count(size_t* count);
stoker_status stoker_device_describe(size_t index, stoker_device_info* info);

/* `name` is "cpu", "cuda", "cuda:1", "vulkan", or "auto" for the best that is present. */
stoker_status stoker_device_open(const char* name, const stoker_device_options* options,
                                 stoker_device** device);
/* A handle that launches on `stream`. Ordering work between streams is left to the caller. */
stoker_status stoker_device_with_stream(const stoker_device* device, void* stream,
                                        stoker_device** other);
/* Waits for all work on this handle, and reports any error that a kernel deferred. */
stoker_status stoker_device_synchronize(const stoker_device* device);
void stoker_device_release(stoker_device* device);

/* Tensors. Strides and offsets count elements, and null strides mean dense and row-major. */

typedef struct stoker_tensor stoker_tensor;
struct DLManagedTensorVersioned;

/* Its pointers last as long as the handle. */
typedef struct stoker_tensor_info {
  size_t size;
  const char* device;
  const char* dtype;
  size_t rank;
  const int64_t* shape;
  const int64_t* strides;
  void* data; /* The device address of element [0, ..., 0]. */
} stoker_tensor_info;

stoker_status stoker_tensor_empty(const stoker_device* device, const char* dtype, size_t rank,
                                  const int64_t* shape, stoker_tensor** tensor);
/* A view of your device memory, which must outlive all tensors and plans that use it. */
stoker_status stoker_tensor_wrap(const stoker_device* device, const char* dtype, size_t rank,
                                 const int64_t* shape, const int64_t* strides, void* data,
                                 stoker_tensor** tensor);
/* Takes over `managed`, also if it fails. Its memory must be that of `device`, and ready for that
 * handle's stream. If it is marked read-only, writing to it is refused. */
stoker_status stoker_tensor_from_dlpack(const stoker_device* device,
                                        struct DLManagedTensorVersioned* managed,
                                        stoker_tensor** tensor);
/* A view that lasts until you call its deleter. It waits for nothing. Not for Vulkan. */
stoker_status stoker_tensor_to_dlpack(const stoker_tensor* tensor,
                                      struct DLManagedTensorVersioned** managed);
/* Any view of the same memory, beginning `offset` elements from the first of `tensor`. */
stoker_status stoker_tensor_view(const stoker_tensor* tensor, size_t rank, const int64_t* shape,
                                 const int64_t* strides, int64_t offset, stoker_tensor** view);
/* A dense copy on another device, or a view if `device` is a handle of the same one. */
stoker_status stoker_tensor_to(const stoker_tensor* tensor, const stoker_device* device,
                               stoker_tensor** moved);
/* A copy of a matrix in the layout that its device multiplies fastest, which stands in for it in
 * the matmuls and `embedding`: of floats [K, N], or with a `format`, of u8 [N, bytes]. */
stoker_status stoker_tensor_pack(const stoker_tensor* weight, const char* format,
                                 stoker_tensor** packed);
stoker_status stoker_tensor_describe(const stoker_tensor* tensor, stoker_tensor_info* info);
/* Both copy all the elements in row-major order, and `host` is free on return. */
stoker_status stoker_tensor_write(const stoker_tensor* tensor, const void* host, size_t bytes);
stoker_status stoker_tensor_read(const stoker_tensor* tensor, void* host, size_t bytes);
void stoker_tensor_release(stoker_tensor* tensor);

/* Operators */

/* Its texts last as long as the process. Each list ends with a null. */
typedef struct stoker_operator_info {
  size_t size;
  const char* name;
  const char* summary;
  const char* const* inputs;
  const char* const* outputs;
  const char* const* parameters;
} stoker_operator_info;

stoker_status stoker_operator_count(size_t* count);
stoker_status stoker_operator_describe(size_t index, stoker_operator_info* info);

enum {
  STOKER_PRECISION_STANDARD = 0,
  STOKER_PRECISION_STRICT = 1, /* No operand is rounded. */
  STOKER_PRECISION_FAST = 2    /* TF32 and approximate functions are welcome. */
};

/* The numerical promise that a call asks for. */
typedef struct stoker_contract {
  size_t size;
  int64_t precision;
  int32_t unrepeatable;    /* The bits may differ from run to run. */
  int32_t batch_invariant; /* A row's bits depend on no other row, nor on the batch size. */
} stoker_contract;

enum {
  STOKER_KIND_BOOL = 1,    /* `integer` */
  STOKER_KIND_INTEGER = 2, /* `integer` */
  STOKER_KIND_REAL = 3,    /* `real` */
  STOKER_KIND_TEXT = 4,    /* `text`: a dtype, a format, a mode or a formula */
  STOKER_KIND_INTEGERS = 5 /* `count` of `integers` */
};

/* A named value, in the field that its kind says. The macros below make one. */
typedef struct stoker_parameter {
  size_t size;
  const char* name;
  int64_t kind;
  int64_t integer;
  double real;
  const char* text;
  const int64_t* integers;
  size_t count;
} stoker_parameter;

#define STOKER_PARAMETER(name, kind, integer, real, text, integers, count) \
  {sizeof(stoker_parameter), name, STOKER_KIND_##kind, integer, real, text, integers, count}
#define STOKER_BOOL(name, value) STOKER_PARAMETER(name, BOOL, value, 0, NULL, NULL, 0)
#define STOKER_INTEGER(name, value) STOKER_PARAMETER(name, INTEGER, value, 0, NULL, NULL, 0)
#define STOKER_REAL(name, value) STOKER_PARAMETER(name, REAL, 0, value, NULL, NULL, 0)
#define STOKER_TEXT(name, value) STOKER_PARAMETER(name, TEXT, 0, 0, value, NULL, 0)
#define STOKER_INTEGERS(name, values, count) \
  STOKER_PARAMETER(name, INTEGERS, 0, 0, NULL, values, count)

typedef struct stoker_arguments {
  size_t size;
  /* In the operator's order. An optional one may be null, or left off the end. */
  stoker_tensor* const* inputs;
  size_t input_count;
  /* Each entry is a tensor to write to, or null, which the call replaces with a new handle if it
   * makes that output. An operator that works in place needs none. */
  stoker_tensor** outputs;
  size_t output_count;
  const stoker_parameter* parameters;
  size_t parameter_count;
  const stoker_contract* contract;
} stoker_arguments;

/* Runs with the device handle of the first output, if that is given, else of the first input. On a
 * GPU it returns before the work is done. If it fails, it makes no handles. */
stoker_status stoker_call(const char* op, const stoker_arguments* arguments);

/* Plans */

typedef struct stoker_plan stoker_plan;

/* Checks and records the calls that `calls` makes on this thread, without running them. If it
 * returns another status than STOKER_OK, so does this. Results whose handles are released before it
 * returns share their memory; the others get theirs when the capture ends. */
stoker_status stoker_capture(const stoker_device* device, stoker_status (*calls)(void* user),
                             void* user, stoker_plan** plan);
/* Launches the calls, allocating nothing. One thread at a time may run a plan. */
stoker_status stoker_plan_run(const stoker_plan* plan);
void stoker_plan_release(stoker_plan* plan);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif
