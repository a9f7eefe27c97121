/* A plugin in plain C99, on the ABI alone: a linear probe, whose matrix Flax stores transposed. */
#include <stdio.h>
#include <string.h>
#include <weightport/plugin.h>

/* Just enough JSON to find the request's target; a larger plugin would take a library. */
static const char* after_value(const char* json) {
  for (int depth = 0; depth > 0 || !strchr(",:}", *json); ++json) {
    if (*json == '{' || *json == '[') ++depth;
    if (*json == '}' || *json == ']') --depth;
    if (*json != '"') continue;
    while (*++json != '"') json += *json == '\\';
  }
  return json;
}

static int starts_with(const char* text, const char* start) {
  return strncmp(text + strspn(text, " \t\r\n"), start, strlen(start)) == 0;
}

static const char* member(const char* object, const char* quoted_key) {
  for (const char* at = strchr(object, '{'); at != NULL && *at != '}' && !starts_with(at + 1, "}");) {
    const char* value = after_value(at + 1) + 1;
    if (starts_with(at + 1, quoted_key)) return value;
    at = after_value(value);
  }
  return "";
}

static const weightport_tensor_info* find(const weightport_call* call, const char* name) {
  for (size_t i = 0; i < call->tensor_count; ++i) {
    if (strcmp(call->tensors[i].name, name) == 0) return &call->tensors[i];
  }
  return NULL;
}

static int reply(const weightport_call* call, int outcome, const char* text) {
  call->reply(call, text);
  return outcome;
}

static int detect(const void* self, const weightport_call* call) {
  (void)self;
  if (call->tensor_count == 2 && find(call, "probe.bias")) {
    if (find(call, "probe.weight"))
      return reply(call, WEIGHTPORT_DONE, "{\"score\": 1, \"layout\": \"torch\"}");
    if (find(call, "probe.kernel"))
      return reply(call, WEIGHTPORT_DONE, "{\"score\": 1, \"layout\": \"flax\"}");
  }
  return reply(call, WEIGHTPORT_DONE, "{\"score\": 0}");
}

static int plan(const void* self, const weightport_call* call) {
  (void)self;
  const char* request = member(call->context, "\"request\"");
  const int from_flax = starts_with(member(request, "\"source\""), "\"flax\"");
  const int to_flax = starts_with(member(request, "\"target\""), "\"flax\"");
  const weightport_tensor_info* matrix = find(call, from_flax ? "probe.kernel" : "probe.weight");
  const weightport_tensor_info* bias = find(call, "probe.bias");
  if (call->tensor_count != 2 || !matrix || !bias || matrix->rank != 2 || bias->rank != 1 ||
      bias->shape[0] != matrix->shape[from_flax]) {
    return reply(call, WEIGHTPORT_REFUSED,
                 "expected a matrix and 'probe.bias', with one bias for each output");
  }

  char text[512];
  snprintf(text, sizeof text,
           "{\"version\": 1, \"tensors\": ["
           "{\"name\": \"probe.bias\", \"value\": {\"op\": \"source\", \"name\": \"probe.bias\"}},"
           "{\"name\": \"%s\", \"value\":"
           " {\"op\": \"permute\", \"axes\": %s, \"of\": {\"op\": \"source\", \"name\": \"%s\"}}}]}",
           to_flax ? "probe.kernel" : "probe.weight", from_flax == to_flax ? "[0, 1]" : "[1, 0]",
           matrix->name);
  return reply(call, WEIGHTPORT_DONE, text);
}

const weightport_plugin* weightport_plugin_entry(uint32_t host_abi_version) {
  static const weightport_plugin plugin = {
      .abi_version = WEIGHTPORT_ABI_VERSION,
      .size = sizeof(weightport_plugin),
      .description =
          "{\"name\": \"probe\", \"version\": \"1.0.0\", \"default_route\": [\"torch\", \"flax\"],"
          " \"layouts\": [{\"name\": \"torch\", \"extension\": \".pth\"}, {\"name\": \"flax\"}]}",
      .detect = detect,
      .plan = plan};
  (void)host_abi_version;
  return &plugin;
}
