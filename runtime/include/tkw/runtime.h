/* The C interface of libtkw_runtime: it loads compiled modules and launches their kernels.
 *
 * A function that can fail returns an error, which the caller frees, or NULL on success. None exits, prints or throws.
 * Any number of threads may use one object at once, until one of them frees it. Structs that the library returns may
 * gain fields at the end. Structs of options open with their size, and zero is the default of every other field. */
#ifndef TKW_RUNTIME_H
#define TKW_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#else
#include "tkw/dlpack.h"
#endif

#define TKW_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* DLPack's type codes that its older headers lack. */
enum { TKW_DLPACK_BOOL = 6, TKW_DLPACK_E4M3 = 10, TKW_DLPACK_E5M2 = 12, TKW_DLPACK_E8M0 = 14, TKW_DLPACK_E2M1 = 17 };

/* As in "0.1.0". */
TKW_API const char* tkw_version(void);

/* Errors. */

typedef struct tkw_error tkw_error;

typedef enum tkw_error_kind {
  TKW_ERROR_COMPILE = 1,  /* A fault in the program. It has diagnostics. */
  TKW_ERROR_ARGUMENT = 2, /* A fault in the call. Nothing was launched. */
  TKW_ERROR_RUNTIME = 3,  /* A bad file or module, a failure of the device, or a fault that the simulator found. */
  TKW_ERROR_MEMORY = 4,
  TKW_ERROR_INTERNAL = 5 /* A bug in TKW. */
} tkw_error_kind;

typedef struct tkw_diagnostic {
  const char* severity; /* "error", "warning", "remark", or "note", which belongs to the one before it. */
  const char* kind;     /* As in "unknown-name". */
  const char* file;     /* Empty for nowhere. */
  int32_t line;         /* From 1, like the column. */
  int32_t column;
  const char* message;
  const char* remedy; /* May be empty. */
} tkw_diagnostic;

TKW_API tkw_error_kind tkw_error_get_kind(const tkw_error* error);
/* Ready to show: for a fault in the program, with source lines and carets. */
TKW_API const char* tkw_error_message(const tkw_error* error);
/* NULL past the last. */
TKW_API const tkw_diagnostic* tkw_error_diagnostic(const tkw_error* error, size_t index);
TKW_API void tkw_error_free(tkw_error* error);

/* Modules and their kernels, of which a `program` is one too. What these return lives as long as the module. */

typedef struct tkw_module tkw_module;
typedef struct tkw_kernel tkw_kernel;

typedef enum tkw_access { TKW_SCALAR = 0, TKW_IN = 1, TKW_OUT = 2, TKW_INOUT = 3 } tkw_access;

typedef enum tkw_argument_kind {
  TKW_OMITTED = 0, /* A scalar's default, or no tensor for an optional one. */
  TKW_TENSOR = 1,
  TKW_INTEGER = 2,
  TKW_REAL = 3,
  TKW_LIST = 4
} tkw_argument_kind;

typedef struct tkw_list {
  const DLTensor* tensors; /* An array. */
  size_t count;
} tkw_list;

typedef struct tkw_argument {
  tkw_argument_kind kind;
  union {
    const DLTensor* tensor;
    int64_t integer; /* For a `u64`, its bits. */
    double real;
    const tkw_list* list;
  } value;
} tkw_argument;

typedef struct tkw_parameter {
  const char* name;
  const char* type; /* As in "bf16". */
  DLDataType dtype; /* What a tensor is passed as: bytes, for the 4-bit types. */
  tkw_access access;
  int32_t rank;
  const char* const* dims; /* The name of each axis. */
  int32_t overwritten;     /* Every launch writes every element, so a fresh tensor need not be cleared. */
  tkw_argument fallback;   /* The default of a scalar, or TKW_OMITTED. */
  int32_t optional;        /* A tensor that a launch may omit. */
  int32_t list;            /* It takes a TKW_LIST of such tensors. */
} tkw_parameter;

/* Reads what `tkwc` wrote. The text is copied. */
TKW_API tkw_error* tkw_module_load(const char* text, size_t size, tkw_module** module);
TKW_API tkw_error* tkw_module_load_file(const char* path, tkw_module** module);
/* Unloads the code, so a CUDA graph that captured one of its launches must not be replayed afterwards. */
TKW_API void tkw_module_free(tkw_module* module);

/* What `tkw_module_load` takes; NULL if the module compiles each launch just in time. */
TKW_API const char* tkw_module_text(const tkw_module* module);
/* The warnings of compiling it, to which a launch that compiles may add. NULL past the last. */
TKW_API const tkw_diagnostic* tkw_module_diagnostic(const tkw_module* module, size_t index);
/* NULL past the last. */
TKW_API const tkw_kernel* tkw_module_kernel(const tkw_module* module, size_t index);
TKW_API tkw_error* tkw_module_find(const tkw_module* module, const char* name, const tkw_kernel** kernel);

TKW_API const char* tkw_kernel_name(const tkw_kernel* kernel);
/* NULL past the last. */
TKW_API const tkw_parameter* tkw_kernel_parameter(const tkw_kernel* kernel, size_t index);
/* The kernel that a launch with `arguments` runs, of which only the kinds are read. It lacks the parameters of the
 * optional tensors that they omit. Launches find it by themselves; a derivative needs it. */
TKW_API tkw_error* tkw_kernel_form(const tkw_kernel* kernel, const tkw_argument* arguments, size_t count,
                                   const tkw_kernel** form);

/* Writes the `rank` extents that tensor `parameter` must have to go with `arguments`, of which any may be omitted.
 * Only the types and shapes of tensors are read. For a list, pass the one tensor of the item in question. */
TKW_API tkw_error* tkw_kernel_shape(const tkw_kernel* kernel, const tkw_argument* arguments, size_t count,
                                    size_t parameter, int64_t* shape);

/* Launches. There is one argument for each parameter, and the tensors are all on one device.
 *
 * CUDA tensors launch asynchronously: in the calling thread's context if it is on their GPU, otherwise in that GPU's
 * primary context. CPU tensors run on the simulator, which returns when it is done. */

typedef struct tkw_launch_options {
  size_t size;  /* sizeof(tkw_launch_options) */
  void* stream; /* A CUstream or cudaStream_t. */
  int64_t wait; /* Return only when the work in that stream has finished. */
  /* Memory on the tensors' device for temporary tensors, with any alignment and contents. Nothing else may use it until
   * the launch has finished. If it is NULL, the runtime takes some from a pool, in the order of the stream. */
  void* workspace;
  size_t workspace_size;
  /* Unless it is NULL, this is called to set a workspace that is needed but not given. It returns 0, or else the launch
   * fails with TKW_ERROR_MEMORY. */
  int (*allocate)(void* context, size_t size, void** workspace);
  void* context;
} tkw_launch_options;

/* The bytes of workspace that a launch with these arguments needs. For a kernel that is 0, unless it compiles just in
 * time and splits a long fold. It checks and compiles as a launch does. */
TKW_API tkw_error* tkw_workspace_size(const tkw_kernel* kernel, const tkw_argument* arguments, size_t count,
                                      size_t* size);

/* `options` may be NULL. */
TKW_API tkw_error* tkw_launch(const tkw_kernel* kernel, const tkw_argument* arguments, size_t count,
                              const tkw_launch_options* options);

/* A launch that keeps its checks, code and tensor maps. It needs the tensors' memory, but not the module. */
typedef struct tkw_prepared tkw_prepared;

TKW_API tkw_error* tkw_prepare(const tkw_kernel* kernel, const tkw_argument* arguments, size_t count,
                               tkw_prepared** prepared);
TKW_API tkw_error* tkw_prepared_launch(const tkw_prepared* prepared, const tkw_launch_options* options);
TKW_API size_t tkw_prepared_workspace_size(const tkw_prepared* prepared);
/* The module that it runs, which `tkw_module_load` takes. If it takes several launches, theirs, one after another. */
TKW_API const char* tkw_prepared_text(const tkw_prepared* prepared);
TKW_API void tkw_prepared_free(tkw_prepared* prepared);

/* A stream that neither waits for any other nor holds one up, for callers that have none of their own. It is in the
 * context that this thread's launches on GPU `device` use. */
typedef struct tkw_stream tkw_stream;

TKW_API tkw_error* tkw_stream_create(int32_t device, tkw_stream** stream);
/* The CUstream. */
TKW_API void* tkw_stream_handle(const tkw_stream* stream);
TKW_API void tkw_stream_free(tkw_stream* stream);

#ifdef __cplusplus
}
#endif

#endif
