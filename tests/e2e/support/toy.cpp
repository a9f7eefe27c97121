// A family of one square matrix, "left" in one layout and transposed as "right" in the other. The library's
// file name is the plugin's name, and chooses its mistake, so that one build serves every test.
#include <dlfcn.h>
#include <unistd.h>
#include <weightport/plugin.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <stdexcept>
#include <string>

namespace {

std::string own_name() {
  Dl_info info{};
  dladdr(reinterpret_cast<const void*>(&own_name), &info);
  const std::string path = info.dli_fname;
  const std::size_t start = path.rfind('/') + 1;
  return path.substr(start, path.rfind('.') - start);
}

int reply(const weightport_call* call, const std::string& text) {
  call->reply(call, text.c_str());
  return WEIGHTPORT_DONE;
}

std::string layout_of(const weightport_call* call) {
  const std::string name = call->tensors[0].name;
  return name == "left" || name == "right" ? name : "";
}

int detect(const void* /*self*/, const weightport_call* call) {
  const std::string name = own_name();
  if (name == "throws") throw std::runtime_error("the toy broke");
  if (name == "crashes") std::raise(SIGSEGV);
  if (name == "exits") _exit(0);
  if (name == "hangs") pause();
  if (name == "prints") dprintf(STDOUT_FILENO, "hello from the toy\n");
  if (name == "mumbles") return reply(call, "{score");
  const std::string layout = name == "greedy" ? "left" : layout_of(call);
  if (layout.empty()) return reply(call, R"({"score": 0})");
  return reply(call, R"({"score": 1, "layout": ")" + layout + R"("})");
}

int plan(const void* /*self*/, const weightport_call* call) {
  static std::atomic<int> calls = 0;
  const std::string name = own_name();
  if (name == "throws_in_plan") throw std::runtime_error("the toy broke");
  const std::string from = name == "bad_plan" ? "absent" : layout_of(call);
  const std::string to = from == "left" ? "right" : "left";
  const std::string axes = name == "lossy" && to == "left" ? "[0, 1]" : "[1, 0]";
  const std::string note = name == "unsteady" ? std::to_string(++calls) : "transposed";
  return reply(call, R"({"version": 1, "notes": [")" + note + R"("], "tensors": [{"name": ")" + to +
                         R"(", "value": {"op": "permute", "axes": )" + axes +
                         R"(, "of": {"op": "source", "name": ")" + from + R"("}}}]})");
}

}  // namespace

const weightport_plugin* weightport_plugin_entry(uint32_t /*host_abi_version*/) {
  static const std::string name = own_name();
  static const std::string description = R"({"name": ")" + name + R"(", "version": "0.3",
      "layouts": [{"name": "left"}, {"name": "right"}], "default_route": ["left", "right"],
      "options": [{"name": "colour", "help": "changes nothing"}]})";
  static const weightport_plugin plugin{
      .abi_version = WEIGHTPORT_ABI_VERSION + (name == "newer" ? 1U : 0U),
      .size = sizeof(weightport_plugin),
      .description = name == "nameless" ? "{}" : description.c_str(),
      .detect = detect,
      .plan = plan,
  };
  return &plugin;
}
