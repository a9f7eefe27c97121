#include "formats/orbax/zarr_description.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/fields.hpp"

namespace weightport {
namespace {

[[noreturn]] void fail_feature(std::string_view what, std::string_view name) {
  fail(Failure::unsupported, "its {} is {}, which is not read. Restore it with Orbax, and save it again",
       what, quote(name));
}

Compression compression_named(const std::string& name) {
  if (name != "zstd" && name != "gzip") fail_feature("codec", name);
  return name == "zstd" ? Compression::zstd : Compression::gzip;
}

char separator_from(const std::string& text) {
  if (text != "." && text != "/") fail_feature("separator in keys", text);
  return text.front();
}

// A complex number is a list of two.
bool is_zero_fill(const Json& value) {
  if (value.is_array()) return std::ranges::all_of(value, is_zero_fill);
  return value.is_null() || value == false || (value == 0 && !std::signbit(value.get<double>()));
}

void check_grid(const Shape& shape, const Shape& chunk) {
  element_count(shape);
  if (chunk.size() != shape.size() || element_count(chunk) == 0) {
    fail(Failure::damaged, "chunks of {} do not go with the shape {}", shape_text(chunk), shape_text(shape));
  }
}

// Version 3 gives each choice as a name, with settings that may be left out.
struct Choice {
  std::string name;
  Json settings;

  explicit Choice(const Json& given) {
    Fields fields(given, Failure::damaged);
    name = fields.text("name");
    settings = fields.object("configuration");
  }

  Fields fields() const { return {settings, Failure::damaged}; }
};

bool is_big_endian_codec(const Choice& codec) {
  if (codec.name != "bytes") fail_feature("codec", codec.name);
  const std::string order = codec.fields().text_or("endian", "little");
  if (order != "little" && order != "big") fail_feature("byte order", order);
  return order == "big";
}

void read_chunk_codecs(const Json::array_t& codecs, ZarrArray& array) {
  if (codecs.empty()) fail(Failure::damaged, "it lists no codec");
  array.is_big_endian = is_big_endian_codec(Choice(codecs[0]));
  if (codecs.size() > 1) array.compression = compression_named(Choice(codecs[1]).name);
  if (codecs.size() > 2) fail_feature("third codec", Choice(codecs[2]).name);
}

ZarrSharding sharding_from(Fields& settings, const Shape& cell) {
  ZarrSharding sharding{.chunk = settings.integers("chunk_shape")};
  check_grid(cell, sharding.chunk);
  for (std::size_t axis = 0; axis < cell.size(); ++axis) {
    if (cell[axis] % sharding.chunk[axis] != 0)
      fail(Failure::damaged, "chunks of {} do not fill a shard of {}", shape_text(sharding.chunk),
           shape_text(cell));
  }
  const std::string place = settings.text_or("index_location", "end");
  if (place != "start" && place != "end") fail_feature("index's place", place);
  sharding.has_index_first = place == "start";

  const Json::array_t& codecs = settings.list("index_codecs");
  if (codecs.empty()) fail(Failure::damaged, "it lists no codec for its index");
  if (is_big_endian_codec(Choice(codecs[0]))) fail_feature("index's byte order", "big");
  for (std::size_t i = 1; i < codecs.size(); ++i) {
    if (const Choice codec(codecs[i]); i > 1 || codec.name != "crc32c")
      fail_feature("index's codec", codec.name);
    sharding.has_checksum = true;
  }
  return sharding;
}

}  // namespace

std::string ZarrArray::key_of(const Shape& place) const {
  std::string key = key_start;
  for (const std::int64_t index : place) {
    if (!key.empty()) key += key_separator;
    key += std::to_string(index);
  }
  return key.empty() ? "0" : key;
}

ZarrArray describe_zarr2(const Json& description) {
  Fields fields(description, Failure::damaged);
  ZarrArray array{.shape = fields.integers("shape"), .cell = fields.integers("chunks")};
  check_grid(array.shape, array.cell);

  // TensorStore gives the types that NumPy lacks by their names.
  const std::string type = fields.text("dtype");
  array.dtype = type.find_first_of("<>|") == 0 ? require_dtype_by(&DTypeSpelling::numpy_code, type.substr(1))
                                               : require_dtype_by(&DTypeSpelling::name, type);
  array.is_big_endian = type.starts_with('>');

  const std::string order = fields.text("order");
  if (order != "C" && order != "F") fail_feature("order", order);
  array.order = order == "C" ? Order::row_major : Order::column_major;

  for (const Json& filter : fields.list("filters"))
    fail_feature("filter", Fields(filter, Failure::damaged).text("id"));
  if (const Json* compressor = fields.find("compressor"))
    array.compression = compression_named(Fields(*compressor, Failure::damaged).text("id"));
  if (const Json* fill = fields.find("fill_value")) array.fills_with_zeros = is_zero_fill(*fill);
  array.key_separator = separator_from(fields.text_or("dimension_separator", "."));
  return array;
}

ZarrArray describe_zarr3(const Json& description) {
  Fields fields(description, Failure::damaged);
  const Choice grid(fields.require("chunk_grid"));
  if (grid.name != "regular") fail_feature("grid", grid.name);
  ZarrArray array{.dtype = require_dtype_by(&DTypeSpelling::name, fields.text("data_type")),
                  .shape = fields.integers("shape"),
                  .cell = grid.fields().integers("chunk_shape"),
                  .fills_with_zeros = is_zero_fill(fields.require("fill_value"))};
  check_grid(array.shape, array.cell);
  for (const Json& step : fields.list("storage_transformers")) fail_feature("transformer", Choice(step).name);

  const Choice keys(fields.require("chunk_key_encoding"));
  if (keys.name != "default" && keys.name != "v2") fail_feature("encoding of keys", keys.name);
  array.key_start = keys.name == "v2" ? "" : "c";
  array.key_separator = separator_from(keys.fields().text_or("separator", keys.name == "v2" ? "." : "/"));

  const Json::array_t& codecs = fields.list("codecs");
  if (codecs.size() == 1 && Choice(codecs[0]).name == "sharding_indexed") {
    const Choice codec(codecs[0]);
    Fields settings = codec.fields();
    array.sharding = sharding_from(settings, array.cell);
    read_chunk_codecs(settings.list("codecs"), array);
  } else {
    read_chunk_codecs(codecs, array);
  }
  return array;
}

}  // namespace weightport
