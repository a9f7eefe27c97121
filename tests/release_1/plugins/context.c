/* Writes the context that it is given as its folder's configuration. */
#include <stdio.h>
#include <string.h>
#include <weightport/plugin.h>

static int detect(const void* self, const weightport_call* call) {
  (void)self;
  const int is_ours = strstr(call->context, "\"echo_me\"") != NULL;
  call->reply(call, is_ours ? "{\"score\": 1, \"layout\": \"plain\"}" : "{\"score\": 0}");
  return WEIGHTPORT_DONE;
}

static int plan(const void* self, const weightport_call* call) {
  (void)self;
  char text[4096];
  const int length = snprintf(
      text, sizeof text,
      "{\"version\": 1, \"tensors\": [{\"name\": \"gain\", \"value\": {\"op\": \"source\", \"name\": "
      "\"gain\"}}],"
      " \"folder\": {\"weights\": \"model.safetensors\", \"config_file\": \"context.json\", \"config\": %s}}",
      call->context);
  if (length < 0 || (size_t)length >= sizeof text) return WEIGHTPORT_FAILED;
  call->reply(call, text);
  return WEIGHTPORT_DONE;
}

const weightport_plugin* weightport_plugin_entry(uint32_t host_abi_version) {
  static const weightport_plugin plugin = {
      .abi_version = WEIGHTPORT_ABI_VERSION,
      .size = sizeof(weightport_plugin),
      .description =
          "{\"name\": \"context\", \"version\": \"1\", \"default_route\": [\"plain\", \"echoed\"],"
          " \"layouts\": [{\"name\": \"plain\"}, {\"name\": \"echoed\"}],"
          " \"options\": [{\"name\": \"heads\", \"help\": \"is echoed\"}], \"takes_template\": true}",
      .detect = detect,
      .plan = plan};
  return host_abi_version >= 1 ? &plugin : NULL;
}
