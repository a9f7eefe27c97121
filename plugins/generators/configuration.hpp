// The config.json of one of diffusers' models. A single file has none, so whatever reads one acts on what the
// tensors tell and on the releases' values.
#pragma once

#include <string>
#include <vector>
#include <weightport/sdk.hpp>

namespace weightport::generators {

inline constexpr const char* single_file = "single-file";
inline constexpr const char* diffusers = "diffusers";

class Configuration {
 public:
  // The first of `classes` is written unless the input or --base names another of them.
  Configuration(const sdk::Input& input, const sdk::Model& model, const std::vector<std::string>& classes);

  // What the tensors tell. A null value is that of a part which the model lacks.
  void size(const char* key, const sdk::Dim& size, const char* setting = "");
  void value(const char* key, const sdk::Json& value);

  // The class's default, on which every reader of a single file acts.
  void usual(const char* key, const sdk::Json& value);

  // A value that makes no difference to a single file, or that it states in another way: as `given`.
  void assumed(const char* key, const sdk::Json& value, const std::string& reason,
               const sdk::Json& given = {});

  // The value of every release that is like this model.
  void released(const char* key, const sdk::Json& value, const std::string& reason);

  // Keys that change no result.
  void harmless(const std::vector<std::string>& keys);

  // The number and the size of the heads, where no tensor tells them. Releases have heads of `size`.
  void heads(int64_t size, bool is_released, const sdk::Json& given = {});

  // How a head's channels are shared among the axes of a position. Releases have `shares`.
  void rotary_axes(const char* key, const std::vector<int64_t>& shares, bool is_released);

  // What the user or a file says of a key that has a row; otherwise null.
  sdk::Json stated(const std::string& key) const { return sdk::stated(table, *input_, key); }

  sdk::Config config() const;

  sdk::ConfigTable table;

 private:
  sdk::ConfigColumn& column() { return table.columns.front(); }
  sdk::ConfigKey in_single_file(const sdk::Json& released) const;
  void check_rotary_axes() const;

  const sdk::Input* input_;
  const sdk::Model* model_;
  std::vector<std::string> absent_;
  std::string rotary_key_;
  bool derives_head_size_ = false;
  int64_t released_heads_ = 0;
};

}  // namespace weightport::generators
