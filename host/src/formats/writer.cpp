#include "formats/writer.hpp"

#include <array>

#include "base/error.hpp"
#include "formats/writers.hpp"

namespace weightport {
namespace {

struct Choice {
  std::string_view extension;
  Writer writer;
};

constexpr Writer pytorch{.keeps_wrapper = true, .lay_out = lay_out_pytorch};

constexpr auto choices = std::to_array<Choice>({
    {".safetensors", {.lay_out = lay_out_safetensors}},
    {".pth", pytorch},
    {".pt", pytorch},
    {".bin", pytorch},
    {".msgpack", {.lay_out = lay_out_msgpack}},
    {".npz", {.lay_out = lay_out_npz}},
});

}  // namespace

const Writer& writer_for(const std::filesystem::path& output) {
  const std::string extension = lower_case(output.extension().string());
  std::string known;
  for (const Choice& choice : choices) {
    if (choice.extension == extension) return choice.writer;
    known.append(known.empty() ? "" : ", ").append(choice.extension);
  }
  fail(Failure::usage,
       "{}: the output's extension chooses its format. Use one of {}, or end a folder's name with /",
       escape(output.string()), known);
}

}  // namespace weightport
