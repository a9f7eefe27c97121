/* The plugin ABI: all that a plugin and the host know of each other. C99 or C++.
 *
 * A plugin is a shared library that exports weightport_plugin_entry. It sees names, shapes and dtypes and
 * answers in JSON (docs/abi.md); the host moves the bytes. No exception or allocation crosses this
 * boundary, and all text is UTF-8 that ends in NUL.
 *
 * Growth: a struct with a `size` gains members only at its end, so read a later member only if `size`
 * covers it. A JSON object may gain keys, so ignore those that you do not know. Nothing is removed or
 * changes its meaning, and every later host loads plugins of this version. */
#ifndef WEIGHTPORT_PLUGIN_H
#define WEIGHTPORT_PLUGIN_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Version 2 lets a plugin ask for files, and reply with a plan of version 2. */
#define WEIGHTPORT_ABI_VERSION 2

/* What a plugin's function returns. With either of the last two, it replies with a sentence for the user. */
enum weightport_outcome {
  WEIGHTPORT_DONE = 0,
  WEIGHTPORT_REFUSED = 1, /* the input or the request does not fit; name the tensor or the setting */
  WEIGHTPORT_FAILED = 2   /* a fault of the plugin's own */
};

/* Passed in arrays, so it never grows. */
typedef struct weightport_tensor_info {
  const char* name;
  const char* dtype; /* as safetensors or ggml spells it: "F32", "BF16", "BOOL", "Q4_K" */
  const int64_t* shape;
  size_t rank;
} weightport_tensor_info;

/* One call from the host. It and all that it points to are the host's, and valid until the function
 * returns. Use it only on the calling thread. */
typedef struct weightport_call {
  size_t size; /* of this struct, as the host knows it */

  /* The input's tensors, sorted by the bytes of their names. None in convert. */
  const weightport_tensor_info* tensors;
  size_t tensor_count;

  /* A JSON object. In detect and plan: the request, and what stands around the weights. In convert: the
   * step's name and arguments. */
  const char* context;

  /* Gives the answer, which the host copies. The last reply counts. */
  void (*reply)(const struct weightport_call* call, const char* text);

  /* Asks a JSON question. Plan may ask about the input's values and files, and detect about files; elsewhere
   * the answer is an error. The JSON answer is valid until the next question. */
  const char* (*ask)(const struct weightport_call* call, const char* question);

  void* host; /* not for the plugin */

  /* From version 2, in plan only. The bytes of a file beside the input or, if `in_base`, in --base; null if
   * there is none. They are valid until the next file is read. `name` may lead into a subfolder. */
  const char* (*read_file)(const struct weightport_call* call, const char* name, int in_base, size_t* size);
} weightport_call;

/* It and all that it points to are the plugin's, and must stay valid: a plugin is never unloaded.
 * Each function may run on several threads at once, and gives the same answer to the same call. */
typedef struct weightport_plugin {
  uint32_t abi_version; /* WEIGHTPORT_ABI_VERSION */
  uint32_t size;        /* sizeof(weightport_plugin) */

  const char* description; /* a JSON object: name, version, layouts, default route, options */
  const void* self;        /* the plugin's own, handed back to each function; may be null */

  /* Replies with a JSON object: layout, variant, score and evidence. It is asked about every checkpoint,
   * so it should be quick to reply {"score": 0}. */
  int (*detect)(const void* self, const weightport_call* call);

  /* Replies with a plan (docs/plans.md). */
  int (*plan)(const void* self, const weightport_call* call);

  /* Computes one `custom` step of a plan into `output`, which the host has allocated with the declared
   * shape and dtype. All are row-major and on the CPU, with null strides. Null if no plan has such steps. */
  int (*convert)(const void* self, const weightport_call* call, const DLTensor* inputs, size_t input_count,
                 DLTensor* output);
} weightport_plugin;

/* The one exported symbol. `host_abi_version` is the newest that the host knows. */
__attribute__((visibility("default"))) const weightport_plugin* weightport_plugin_entry(
    uint32_t host_abi_version);

#ifdef __cplusplus
}
#endif

#endif
