#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>
#include <weightport/sdk/dim.hpp>

#include "recipe/json.hpp"

namespace weightport::sdk::recipe {

inline constexpr size_t most_axes = 16;

// What some symbols of a shared block stand for where it is used.
using Substitutes = std::map<std::string, Dim, std::less<>>;

// A number, a text such as "3*D", or null for any size.
Dim read_size(const Json& size, const Substitutes& substitutes = {});

std::vector<Dim> read_sizes(Fields& fields, std::string_view key, size_t most,
                            const Substitutes& substitutes);

// Not checked where the field is missing.
Dims read_shape(Fields& fields, std::string_view key, const Substitutes& substitutes = {});

}  // namespace weightport::sdk::recipe
