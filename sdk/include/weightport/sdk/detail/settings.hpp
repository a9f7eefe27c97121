#pragma once

#include <string>
#include <string_view>
#include <weightport/sdk/detail/text.hpp>

namespace weightport::sdk::detail {

// The text of `--set key=text` as a value of the same kind as `example`. Null stands for any kind.
Json parse_setting(std::string_view key, const std::string& text, const Json& example);

}  // namespace weightport::sdk::detail
