/* The C interface of libtkw: it compiles source into the modules of tkw/runtime.h, whose conventions it shares. */
#ifndef TKW_COMPILER_H
#define TKW_COMPILER_H

#include "tkw/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As `-D name=value`. */
typedef struct tkw_define {
  const char* name;
  const char* value;
} tkw_define;

enum {
  /* Generate code now, for any arguments. Otherwise the program is only checked, and a launch compiles it for the
   * alignment, strides and whole dimensions that it meets, unless an earlier one or the disk cache has that code. */
  TKW_COMPILE_AHEAD_OF_TIME = 1,
  TKW_COMPILE_LINE_INFO = 2,
  TKW_COMPILE_NO_CACHE = 4
};

typedef struct tkw_compile_options {
  size_t size; /* sizeof(tkw_compile_options) */
  uint64_t flags;
  const char* target; /* By default that of the GPU, else "any", which runs on every GPU. */
  const tkw_define* defines;
  size_t define_count;
  const char* const* import_dirs;
  size_t import_dir_count;
  const char* kernel;    /* Only this one. */
  const char* cache_dir; /* By default $TKW_CACHE_DIR, $XDG_CACHE_HOME/tkw or ~/.cache/tkw. */
  const char* tuning;    /* The path of a tuning record to follow. */
} tkw_compile_options;

/* `name` stands for the source in diagnostics, and imports are relative to it. It may be NULL, like `options`. */
TKW_API tkw_error* tkw_compile(const char* source, size_t size, const char* name, const tkw_compile_options* options,
                               tkw_module** module);
TKW_API tkw_error* tkw_compile_file(const char* path, const tkw_compile_options* options, tkw_module** module);

/* Kernels that are made from another. Each comes as a module of its own, which compiles just in time. */

typedef struct tkw_specialise_options {
  size_t size;               /* sizeof(tkw_specialise_options) */
  const tkw_define* defines; /* These add to the module's, or replace them. */
  size_t define_count;
  /* The element type of each argument, with commas between and nothing for one that is no tensor, as in "f16,,f32". A
   * type of the `<...>` list that no define sets becomes that of the first tensor that has it. */
  const char* types;
} tkw_specialise_options;

/* The same kernel with other settings. The module is NULL if they change nothing, as types never do for code that was
 * compiled ahead of time. */
TKW_API tkw_error* tkw_specialise(const tkw_kernel* kernel, const tkw_specialise_options* options, tkw_module** module);

/* One that does the same for each of a batch. The `tensors` named, with commas between, and all that it writes get the
 * batch as their first dimension. */
TKW_API tkw_error* tkw_batch(const tkw_kernel* kernel, const char* tensors, tkw_module** module);

/* One that takes the `scalars` named as tensors with no dimensions. It fails if the host needs one of their values, as
 * it does for an extent or an `assume`. */
TKW_API tkw_error* tkw_scalars_in_memory(const tkw_kernel* kernel, const char* scalars, tkw_module** module);

/* Sharding: how several devices can share a call, each making it on its own part of one dimension. */

typedef struct tkw_sharding tkw_sharding;

typedef enum tkw_placement {
  TKW_REPLICATED = 0,  /* Each has all of it. */
  TKW_SHARDED = 1,     /* Each has its part of the dimension. */
  TKW_PARTIAL_SUM = 2, /* It is the sum of what they have, */
  TKW_PARTIAL_MAX = 3, /* or the maximum, */
  TKW_PARTIAL_MIN = 4  /* or the minimum. */
} tkw_placement;

typedef struct tkw_sharding_rule {
  const char* dim;
  int64_t unit;                    /* The extent of each part must be a positive multiple of this. */
  const tkw_placement* placements; /* For each parameter, both before the call and after it. */
  /* NULL, or a dimension that is sharded with `dim`, and has a position for each run of that, as the heads of keys are
   * to those of queries. Its extent must divide that of `dim`, and the parts of each must be equal. */
  const char* groups;
  int64_t group_size; /* If not 0, the extent of `dim` must be this many times that of `groups`. */
} tkw_sharding_rule;

/* Finds a rule for each dimension along which the compiler can prove one. */
TKW_API tkw_error* tkw_find_sharding(const tkw_kernel* kernel, tkw_sharding** sharding);
/* NULL past the last. It lives as long as `sharding`. */
TKW_API const tkw_sharding_rule* tkw_sharding_get_rule(const tkw_sharding* sharding, size_t index);
TKW_API void tkw_sharding_free(tkw_sharding* sharding);

/* Reports, as `tkwc explain` writes them. Their text lives as long as they do. */

typedef struct tkw_report tkw_report;

/* On a launch with these arguments, or with a `count` of 0 on the code for any. */
TKW_API tkw_error* tkw_explain(const tkw_kernel* kernel, const tkw_argument* arguments, size_t count,
                               tkw_report** report);
TKW_API const char* tkw_report_text(const tkw_report* report);
/* One page that loads nothing else. */
TKW_API const char* tkw_report_html(const tkw_report* report);
TKW_API void tkw_report_free(tkw_report* report);

/* Gradients. */

enum { TKW_GRADIENT_FORWARD_MODE = 1, TKW_GRADIENT_DETERMINISTIC = 2 };

typedef struct tkw_gradient_options {
  size_t size; /* sizeof(tkw_gradient_options) */
  uint64_t flags;
  const char* wrt; /* Names with commas between, as `--wrt` takes them; NULL for the default. */
  const char* of;  /* Likewise, as `--of`. */
  /* For a call that passes one view twice: a written tensor's name, a comma and the other's. The module then has no
   * derivative, but `NAME_merged`, which lacks the second and is what to differentiate; or `NAME`, if that will do. */
  const char* same;
} tkw_gradient_options;

/* Compiles the source that `tkwc grad` prints for a kernel or program, just in time and with the options of its module,
 * which must have been compiled from source. It takes the files as they were then. `options` may be NULL. */
TKW_API tkw_error* tkw_differentiate(const tkw_kernel* kernel, const tkw_gradient_options* options,
                                     tkw_module** module);

/* Tuning. What a tuning returns lives as long as it does. */

typedef struct tkw_tuning tkw_tuning;

typedef struct tkw_trial {
  const char* settings; /* Words of the form NAME=VALUE, each a define that pins what it chose. */
  double estimate;      /* The cost model's, in seconds. */
  double cost;          /* Of one launch: seconds on a GPU, and instructions on the simulator. */
  const char* fault;    /* Why it is out of the running, or empty. */
} tkw_trial;

typedef struct tkw_tuning_summary {
  size_t trials;     /* So far. The first is the untuned choice. */
  size_t planned;    /* Those, and the ones in line. */
  size_t best;       /* Its index. */
  int32_t complete;  /* Neither the budget nor `progress` cut the search short. */
  int32_t simulated; /* Costs are instructions. */
} tkw_tuning_summary;

typedef struct tkw_tune_options {
  size_t size;        /* sizeof(tkw_tune_options) */
  double seconds;     /* The budget; by default 10. */
  size_t candidates;  /* The sets of `tune` symbols to start from; by default 16. */
  const char* record; /* The path of a tuning record to create or add to. It gets each new best as that is found. */
  /* Called on the calling thread after each trial. A result other than 0 stops the search. */
  int (*progress)(void* context, const tkw_tuning* so_far);
  void* context;
  void* stream; /* The CUstream or cudaStream_t whose work fills the tensors. */
} tkw_tune_options;

/* Finds the fastest variant for arguments like these, which later launches of that class of shapes then use. It waits
 * for `stream`, and runs on a stream of its own, on copies of the tensors that the kernel writes. The module must
 * compile just in time. `options` and `tuning` may be NULL. */
TKW_API tkw_error* tkw_tune(const tkw_kernel* kernel, const tkw_argument* arguments, size_t count,
                            const tkw_tune_options* options, tkw_tuning** tuning);
TKW_API const tkw_tuning_summary* tkw_tuning_get_summary(const tkw_tuning* tuning);
/* NULL past the last. */
TKW_API const tkw_trial* tkw_tuning_trial(const tkw_tuning* tuning, size_t index);
TKW_API void tkw_tuning_free(tkw_tuning* tuning);

#ifdef __cplusplus
}
#endif

#endif
