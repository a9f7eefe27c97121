// Pickles, spelt as Python's pickletools describes them. Each function gives the opcodes that push one value.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/tensor.hpp>

namespace weightport::test {

inline std::string little(std::uint64_t value, std::size_t width) {
  std::string bytes;
  for (std::size_t i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
  return bytes;
}

inline std::string repeated(std::string_view text, std::size_t times) {
  std::string result;
  for (std::size_t i = 0; i < times; ++i) result += text;
  return result;
}

}  // namespace weightport::test

namespace weightport::test::py {

using Code = std::string;
using Codes = std::vector<Code>;

inline const Code none = "N";
inline const Code yes = "\x88";
inline const Code no = "\x89";

inline Code joined(const Codes& codes) {
  Code result;
  for (const Code& code : codes) result += code;
  return result;
}

inline Code text(const std::string& value) { return "X" + little(value.size(), 4) + value; }
inline Code bytes(const std::string& value) { return "B" + little(value.size(), 4) + value; }
inline Code integer(std::int64_t value) {
  return value >= 0 && value < 256 ? "K" + little(value, 1) : "\x8a\x08" + little(value, 8);
}

// "torch.nn.Linear" is the name Linear in the module torch.nn.
inline Code global(std::string name) {
  name[name.rfind('.')] = '\n';
  return "c" + name + "\n";
}

inline Code tuple(const Codes& items) { return "(" + joined(items) + "t"; }
inline Code list(const Codes& items) { return "](" + joined(items) + "e"; }

// Names and values alternate.
inline Code set_items(const Codes& items) {
  Code result = "(";
  for (std::size_t i = 0; i < items.size(); i += 2) result += text(items[i]) + items.at(i + 1);
  return result + "u";
}
inline Code dict(const Codes& items) { return "}" + set_items(items); }

inline Code integers(const Shape& values) {
  Codes items;
  for (const std::int64_t value : values) items.push_back(integer(value));
  return tuple(items);
}

inline Code call(const std::string& name, const Codes& arguments = {}) {
  return global(name) + tuple(arguments) + "R";
}
inline Code object(const std::string& name, const Code& state) {
  return global(name) + ")\x81" + state + "b";
}

// `remember` follows a value.
inline Code remember(std::uint64_t index) { return "r" + little(index, 4); }
inline Code recall(std::uint64_t index) { return "j" + little(index, 4); }

// How protocol 2 spells bytes.
inline Code latin1(const std::string& value) {
  std::string utf8;
  for (const char next : value) {
    const auto unit = static_cast<unsigned char>(next);
    utf8 += unit < 0x80 ? std::string{next} : little(0x80c0U | (unit >> 6U) | ((unit & 0x3fU) << 8U), 2);
  }
  return call("_codecs.encode", {text(utf8), text("latin1")});
}

inline Code storage(std::int64_t count = 6, const std::string& type = "torch.FloatStorage",
                    const Code& view = none) {
  return tuple({text("storage"), global(type), text("0"), text("cuda:0"), integer(count), view}) + "Q";
}

inline Code tensor(const Shape& shape = {2, 3}, const Shape& strides = {3, 1}, std::int64_t offset = 0,
                   const Code& of = storage(), const Code& flags = "") {
  return call("torch._utils._rebuild_tensor_v2", {of, integer(offset), integers(shape), integers(strides), no,
                                                  call("collections.OrderedDict"), flags});
}

inline Code dtype(const std::string& code, const std::string& order = "<") {
  return call("numpy.dtype", {text(code), no, yes}) + tuple({integer(3), text(order), none, none, none}) +
         "b";
}

inline Code array_state(const Code& data, const Code& type = dtype("f4"), const Code& fortran = no) {
  return tuple({integer(1), integers({2, 3}), type, fortran, data});
}

inline Code array(const Code& state) {
  return call("numpy._core.multiarray._reconstruct", {global("numpy.ndarray"), integers({0}), bytes("b")}) +
         state + "b";
}

inline Code module(const Codes& parameters, const Codes& buffers, const Codes& children) {
  return object("torch.nn.modules.module.Module",
                dict({"training", yes, "_parameters", dict(parameters), "_buffers", dict(buffers),
                      "_non_persistent_buffers_set", call("__builtin__.set", {list({text("cache")})}),
                      "_modules", dict(children)}));
}

inline std::string pickle(const Code& value) { return "\x80\x02" + value + "."; }

}  // namespace weightport::test::py
