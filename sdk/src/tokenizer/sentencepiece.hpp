// SentencePiece's model file, a protobuf message.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/vocabulary.hpp"

namespace weightport::sdk::detail::tokenizing {

// The defaults are those of sentencepiece_model.proto.
struct PieceModel {
  enum class Algorithm { unigram, bpe, other };

  std::vector<Token> pieces{};
  Algorithm algorithm = Algorithm::unigram;
  std::map<std::string, size_t> special = {{"unk", 0}, {"bos", 1}, {"eos", 2}};
  std::string charsmap{};
  bool add_dummy_prefix = true;
  bool remove_extra_whitespaces = true;
  bool escape_whitespaces = true;
  bool treat_whitespace_as_suffix = false;
};

PieceModel read_piece_model(std::string_view bytes, std::string_view file);

}  // namespace weightport::sdk::detail::tokenizing
