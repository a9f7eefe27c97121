#pragma once

#include "engine/workers.hpp"
#include "output/blueprint.hpp"

namespace weightport {

// A file that has its space on the disk and nothing in it yet.
struct ReservedFile {
  const DataFile& contents;
  FileLayout layout;
  const StagedFile& file;
};

ReservedFile reserve_file(const Blueprint& blueprint, const DataFile& contents, Transaction& transaction);

// What casts did that the user may not expect, by the tensors' names.
struct CastFindings {
  std::vector<std::string> with_nan;
  std::vector<std::string> zeroed;

  std::vector<std::string> warnings() const;
};

// Returns the values' CRCs, if the layout needs them.
std::vector<std::uint32_t> fill_file(const ReservedFile& reserved, CastFindings& findings, Workers& workers);

// Writes every file, or none. `unused` are inputs that no file holds, and that must be sound all the same.
CastFindings write_whole(const Blueprint& blueprint, std::span<const Expression> unused,
                         const OutputRules& rules, Workers& workers);

// Throws unless these values were read from bytes that are as they were saved and that stood still.
void check_input(const InputFiles& files, std::span<const Expression> values, Workers& workers);

}  // namespace weightport
