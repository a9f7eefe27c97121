/* The embedding API for C99 and other languages. It mirrors host.hpp: it never prints, exits or sets a
 * signal handler, and any number of threads may share a handle.
 *
 * A function that can fail returns null on success, or an error that the caller frees. Results come back
 * through the last arguments, which are null after a failure. Handles may be freed in any order, and every
 * weightport_*_free takes null. Text is UTF-8 that ends in NUL, and is copied before the call returns.
 * Reports are JSON, with the fields that docs/cli.md gives for --json; pass null where none is wanted. */
#ifndef WEIGHTPORT_HOST_H
#define WEIGHTPORT_HOST_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct weightport_error weightport_error;
typedef struct weightport_host weightport_host;             /* the loaded plugins */
typedef struct weightport_checkpoint weightport_checkpoint; /* weights in a file, a folder or memory */
typedef struct weightport_conversion weightport_conversion; /* a checked plan, bound to its input */

/* Why a call failed; error.hpp explains each. The numbers are fixed, and later releases may add kinds. */
enum weightport_failure {
  WEIGHTPORT_FAILURE_USAGE = 1,
  WEIGHTPORT_FAILURE_IO = 2,
  WEIGHTPORT_FAILURE_UNSUPPORTED = 3,
  WEIGHTPORT_FAILURE_DAMAGED = 4,
  WEIGHTPORT_FAILURE_LIMIT = 5,
  WEIGHTPORT_FAILURE_AMBIGUOUS = 6,
  WEIGHTPORT_FAILURE_UNKNOWN_FAMILY = 7,
  WEIGHTPORT_FAILURE_MISFIT = 8,
  WEIGHTPORT_FAILURE_BAD_PLAN = 9,
  WEIGHTPORT_FAILURE_PLUGIN = 10,
  WEIGHTPORT_FAILURE_HELPER = 11,
  WEIGHTPORT_FAILURE_EXISTS = 12,
  WEIGHTPORT_FAILURE_CANCELLED = 13,
  WEIGHTPORT_FAILURE_MEMORY = -1,  /* an allocation failed */
  WEIGHTPORT_FAILURE_INTERNAL = -2 /* a fault of weightport's own */
};

/* Told of progress many times a second, and only on the thread that made the call. `done` and `total` are
 * bytes; `total` is 0 where it is not known. Returning 0 stops the work with WEIGHTPORT_FAILURE_CANCELLED. */
typedef int (*weightport_monitor)(void* context, const char* stage, uint64_t done, uint64_t total);

/* Start from all zeros, which are the defaults, and set `size`:
 *
 *   weightport_options options = {.size = sizeof options, .target = "transformers"};
 *
 * Each function reads the groups that it names, and takes null for the defaults. Later releases add members
 * at the end only. */
typedef struct weightport_options {
  size_t size;

  /* Plugins */
  const char* const* plugins; /* folders of plugins and recipes, or single ones; ends in null */
  int no_default_plugins;

  /* Opening */
  const char* select; /* the subtree that holds the weights: keys joined by ".", or "." for all */
  const char* prefix; /* keep only the names that start with this, without it */

  /* Request */
  const char* target; /* a layout, or "as-is" to change the format alone */
  const char* family;
  const char* source;          /* the input's layout */
  const char* dtype;           /* cast floating-point tensors to "f16", "bf16" or "f32" */
  const char* const* settings; /* each "KEY=VALUE"; ends in null */
  const weightport_checkpoint* template_checkpoint;

  /* Writing */
  int overwrite;
  int sync;
  uint64_t max_shard_size; /* bytes */
  unsigned part_number;    /* from 1 */
  unsigned part_count;     /* with this set, write one share of a folder; see weightport_finish */
  unsigned threads;

  /* Tolerances: values agree where |a - b| <= atol + rtol * |b| */
  double atol;
  double rtol;

  /* Read by every function that moves bytes. */
  weightport_monitor monitor;
  void* monitor_context;

  /* Any option by its name (docs/embedding.md), as "NAME=VALUE": "base=model/", "inexact=1". Ends in null. */
  const char* const* named;
} weightport_options;

/* The two kinds of tensor are passed in arrays, so they never grow. */
typedef struct weightport_tensor {
  const char* name;
  const char* dtype; /* as safetensors spells it: "F32", "BF16", "F8_E4M3", "BOOL" */
  const int64_t* shape;
  size_t rank;
  uint64_t bytes;
} weightport_tensor;

typedef struct weightport_memory_tensor {
  const char* name;
  const char* dtype;
  const int64_t* shape;
  size_t rank;
  const void* data;       /* not copied: it must stay valid and unchanged while a handle made from it lives */
  const int64_t* strides; /* in elements, none negative; null for row-major */
} weightport_memory_tensor;

const char* weightport_version(void);

int weightport_error_kind(const weightport_error* error);
/* Safe to print, and valid until the error is freed. */
const char* weightport_error_message(const weightport_error* error);
void weightport_error_free(weightport_error* error);

/* Frees a report or a plan. */
void weightport_text_free(char* text);

/* Options: plugins. One that is broken is skipped, and listed by weightport_plugins. */
weightport_error* weightport_host_new(const weightport_options* options, weightport_host** host);
void weightport_host_free(weightport_host* host);
weightport_error* weightport_plugins(const weightport_host* host, char** report);

/* Runs any command of the command line, such as "verify" or "plugins check". `arguments` are its positional
 * ones, and end in null. It reads the members of `options` that the command takes, and refuses one in `named`
 * that it does not. The report is what --json prints. `success` is set to 0 where the command line would
 * print that and exit with 1: for a difference, a finding, or an input of a batch that failed. */
weightport_error* weightport_run(const weightport_host* host, const char* command,
                                 const char* const* arguments, const weightport_options* options,
                                 int* success, char** report);

/* Options: opening. `source` is a file, a folder, a shard index, a URL or hf://OWNER/NAME. Only the index is
 * read. */
weightport_error* weightport_open(const char* source, const weightport_options* options,
                                  weightport_checkpoint** checkpoint);
weightport_error* weightport_open_memory(const weightport_memory_tensor* tensors, size_t count,
                                         const weightport_options* options,
                                         weightport_checkpoint** checkpoint);
void weightport_checkpoint_free(weightport_checkpoint* checkpoint);
/* The array is the checkpoint's, and lives as long. */
const weightport_tensor* weightport_checkpoint_tensors(const weightport_checkpoint* checkpoint,
                                                       size_t* count);

/* Reports on a checkpoint, whether or not a family claims it. */
weightport_error* weightport_inspect(const weightport_host* host, const weightport_checkpoint* input,
                                     char** report);
/* Options: request. Reports the one clear match: family, layout, variant, score, evidence and against. */
weightport_error* weightport_detect(const weightport_host* host, const weightport_checkpoint* input,
                                    const weightport_options* options, char** report);

/* Options: request. */
weightport_error* weightport_plan(const weightport_host* host, const weightport_checkpoint* input,
                                  const weightport_options* options, weightport_conversion** conversion);
/* Checks a saved, perhaps edited, plan against `input`. */
weightport_error* weightport_load_plan(const weightport_host* host, const weightport_checkpoint* input,
                                       const char* plan, weightport_conversion** conversion);
void weightport_conversion_free(weightport_conversion* conversion);
/* The output's tensors, in the plan's order. The array is the conversion's, and lives as long. */
const weightport_tensor* weightport_conversion_tensors(const weightport_conversion* conversion,
                                                       size_t* count);
/* The plan as JSON (docs/plans.md). */
weightport_error* weightport_conversion_plan(const weightport_conversion* conversion, char** plan);

/* Makes one tensor in the caller's memory, row-major. `size` is exactly the tensor's `bytes`. */
weightport_error* weightport_read(const weightport_conversion* conversion, const char* name, void* out,
                                  size_t size, const weightport_options* options);
/* The same for a box of it: `extent[axis]` elements from `start[axis]`, on each of its `rank` axes. */
weightport_error* weightport_read_box(const weightport_conversion* conversion, const char* name,
                                      const int64_t* start, const int64_t* extent, size_t rank, void* out,
                                      size_t size, const weightport_options* options);
/* Options: writing. Writes a file in the format that its extension names or, where `output` ends in "/", a
 * folder that the target framework opens. */
weightport_error* weightport_write(const weightport_conversion* conversion, const char* output,
                                   const weightport_options* options, char** report);
/* Options: writing. Checks that every part of `output` is whole and from this plan, and writes the index.
 * With a null `conversion`, the parts are checked only against each other. */
weightport_error* weightport_finish(const weightport_conversion* conversion, const char* output,
                                    const weightport_options* options, char** report);

/* Options: opening, request, writing. Opens, plans and writes; a null `output` takes the default name. */
weightport_error* weightport_convert(const weightport_host* host, const char* source, const char* output,
                                     const weightport_options* options, char** report);

/* Options: request. Sets `same` to whether `output` holds exactly what `input` converts to. */
weightport_error* weightport_verify(const weightport_host* host, const weightport_checkpoint* input,
                                    const weightport_checkpoint* output, const weightport_options* options,
                                    int* same, char** report);
/* Options: tolerances. */
weightport_error* weightport_diff(const weightport_checkpoint* a, const weightport_checkpoint* b,
                                  const weightport_options* options, int* same, char** report);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
