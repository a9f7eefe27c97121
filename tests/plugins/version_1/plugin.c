/* Uses every member of version 1 of the ABI, as a plugin that was built for the first release does. */
#include <string.h>
#include <weightport/plugin.h>

#define GAIN "{\"op\": \"source\", \"name\": \"gain\"}"

static int detect(const void* self, const weightport_call* call) {
  const weightport_tensor_info* last = call->tensor_count == 2 ? &call->tensors[1] : NULL;
  const int is_ours = call->size >= sizeof *call && last != NULL && strcmp(last->name, "gain") == 0 &&
                      strcmp(last->dtype, "F32") == 0 && last->rank == 1 && last->shape[0] == 2;
  call->reply(call, is_ours ? (const char*)self : "{\"score\": 0}");
  return WEIGHTPORT_DONE;
}

static int plan(const void* self, const weightport_call* call) {
  (void)self;
  if (strstr(call->context, "\"doubled\"") == NULL) return WEIGHTPORT_FAILED;
  if (strstr(call->ask(call, "{\"ask\": \"zero\", \"of\": " GAIN "}"), "false") == NULL) {
    call->reply(call, "'gain' is zero");
    return WEIGHTPORT_REFUSED;
  }
  call->reply(call,
              "{\"version\": 1, \"dropped\": [{\"name\": \"epoch\", \"reason\": \"not a weight\"}],"
              " \"tensors\": [{\"name\": \"twice\", \"value\": {\"op\": \"custom\", \"step\": \"double\","
              " \"arguments\": {}, \"dtype\": \"F32\", \"shape\": [2], \"inputs\": [" GAIN "]}}]}");
  return WEIGHTPORT_DONE;
}

static int convert(const void* self, const weightport_call* call, const DLTensor* inputs, size_t input_count,
                   DLTensor* output) {
  (void)self;
  if (input_count != 1 || strstr(call->context, "\"double\"") == NULL) return WEIGHTPORT_FAILED;
  for (int64_t i = 0; i < output->shape[0]; ++i)
    ((float*)output->data)[i] = 2 * ((const float*)inputs->data)[i];
  return WEIGHTPORT_DONE;
}

const weightport_plugin* weightport_plugin_entry(uint32_t host_abi_version) {
  static const weightport_plugin plugin = {
      WEIGHTPORT_ABI_VERSION,
      sizeof(weightport_plugin),
      "{\"name\": \"first\", \"version\": \"1\", \"default_route\": [\"plain\", \"doubled\"],"
      " \"layouts\": [{\"name\": \"plain\"}, {\"name\": \"doubled\"}]}",
      "{\"score\": 1, \"layout\": \"plain\"}",
      detect,
      plan,
      convert};
  return host_abi_version >= 1 ? &plugin : NULL;
}
