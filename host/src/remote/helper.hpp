// Transfers run in weightport-fetch (host/fetch/main.cpp has the protocol). Linking libcurl here would slow
// every start, and clash with the TLS library of a program that embeds us.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>
#include <weightport/error.hpp>

namespace weightport {

// Says why a new file must stay out of the cache, if it must. Its second argument keeps the caller told.
using FaultFinder =
    std::function<std::optional<Error>(const std::filesystem::path&, const std::function<void()>&)>;

// The parts of the helper's answer. Progress and a failure also go to the thread's DownloadWatch.
std::vector<std::string> ask_fetcher(const std::string& request, const FaultFinder& find_fault = {});

}  // namespace weightport
