#include <fstream>
#include <sstream>
#include <weightport/sdk/kit/sample.hpp>

namespace weightport::sdk::kit {

Sample& Sample::set(const std::string& name, Shape shape, std::string dtype) {
  tensors.set(name, detail::source(name, std::move(dtype), std::move(shape)));
  return *this;
}

Sample& Sample::remove(const std::string& name) {
  tensors.drop(name, "");
  return *this;
}

Sample read_sample(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error(path + ": cannot be read");
  Sample sample;
  size_t number = 0;
  for (std::string line; std::getline(file, line);) {
    constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
    if (++number == 1 && line.starts_with(byte_order_mark)) line.erase(0, byte_order_mark.size());
    if (line.ends_with('\r')) line.pop_back();
    if (line.empty() || line.starts_with('#')) continue;

    std::istringstream cells(line);
    std::string name;
    std::string dtype;
    bool is_sound = std::getline(cells, name, '\t') && std::getline(cells, dtype, '\t');
    Shape shape;
    for (std::string digits; is_sound && std::getline(cells, digits, ',');) {
      shape.push_back(detail::whole_number(digits).value_or(-1));
      is_sound = shape.back() >= 0;
    }
    if (!is_sound || sample.tensors.contains(name)) {
      throw std::runtime_error(sentence(
          path, ", line ", number, ": expected a new name, a dtype and sizes such as 10,64, apart by tabs"));
    }
    sample.set(name, std::move(shape), std::move(dtype));
  }
  return sample;
}

}  // namespace weightport::sdk::kit
