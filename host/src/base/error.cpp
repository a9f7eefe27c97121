#include "base/error.hpp"

#include <system_error>

#include "base/text.hpp"

namespace weightport {
namespace {

std::string_view advice_for(int error_number) {
  switch (error_number) {
    case ENOSPC:
    case EDQUOT: return ". Free some space, or write to another disk";
    case EFBIG: return ". Raise the limit on file size (ulimit -f), or write shards with --max-shard-size";
    case EMFILE: return ". Raise the limit on open files (ulimit -n)";
    default: return "";
  }
}

}  // namespace

void fail_io(std::string_view path, std::string_view action, int error_number) {
  fail(Failure::io, "{}: cannot {}: {}{}", escape(path), action,
       std::generic_category().message(error_number), advice_for(error_number));
}

}  // namespace weightport
