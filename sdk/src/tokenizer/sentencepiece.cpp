#include "tokenizer/sentencepiece.hpp"

#include <bit>
#include <cmath>
#include <optional>

#include "tokenizer/texts.hpp"

namespace weightport::sdk::detail::tokenizing {
namespace {

struct Field {
  uint64_t number = 0;
  uint64_t value = 0;        // of a varint
  std::string_view bytes{};  // of any other field
};

// Protobuf's wire format.
class Message {
 public:
  Message(std::string_view bytes, std::string_view file) : left_(bytes), file_(file) {}

  std::optional<Field> next() {
    if (left_.empty()) return std::nullopt;
    const uint64_t tag = varint();
    Field field{.number = tag / 8};
    switch (tag % 8) {
      case 0: field.value = varint(); break;
      case 1: field.bytes = take(8); break;
      case 2: field.bytes = take(varint()); break;
      case 5: field.bytes = take(4); break;
      default: damaged();
    }
    return field;
  }

  Message inner(const Field& field) const { return {field.bytes, file_}; }

  [[noreturn]] void damaged() const {
    refuse(file_, " is not a whole SentencePiece model. Was the download cut short?");
  }

 private:
  std::string_view take(uint64_t count) {
    if (count > left_.size()) damaged();
    const std::string_view taken = left_.substr(0, count);
    left_.remove_prefix(count);
    return taken;
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const uint64_t byte = little_endian(take(1));
      value |= (byte % 128) << shift;
      if (byte < 128) return value;
    }
    damaged();
  }

  std::string_view left_;
  std::string_view file_;
};

Token read_piece(Message message) {
  Token piece{.type = TokenType::normal};
  while (const auto field = message.next()) {
    if (field->number == 1) {
      piece.text = field->bytes;
    } else if (field->number == 2) {
      if (field->bytes.size() != sizeof(float)) message.damaged();
      piece.score = std::bit_cast<float>(little_endian(field->bytes));
    } else if (field->number == 3) {
      if (field->value < 1 || field->value > static_cast<uint64_t>(TokenType::byte)) message.damaged();
      piece.type = static_cast<TokenType>(field->value);
    }
  }
  if (piece.text.empty() || !is_utf8(piece.text) || !std::isfinite(piece.score)) message.damaged();
  return piece;
}

PieceModel::Algorithm algorithm_numbered(uint64_t number) {
  if (number == 1) return PieceModel::Algorithm::unigram;
  return number == 2 ? PieceModel::Algorithm::bpe : PieceModel::Algorithm::other;
}

void read_trainer_spec(Message message, PieceModel& model) {
  while (const auto field = message.next()) {
    switch (field->number) {
      case 3: model.algorithm = algorithm_numbered(field->value); break;
      case 24: model.treat_whitespace_as_suffix = field->value != 0; break;
      case 40: model.special["unk"] = field->value; break;
      case 41: model.special["bos"] = field->value; break;
      case 42: model.special["eos"] = field->value; break;
      case 43: model.special["pad"] = field->value; break;
      default: break;
    }
  }
}

void read_normalizer_spec(Message message, PieceModel& model) {
  while (const auto field = message.next()) {
    switch (field->number) {
      case 2: model.charsmap = field->bytes; break;
      case 3: model.add_dummy_prefix = field->value != 0; break;
      case 4: model.remove_extra_whitespaces = field->value != 0; break;
      case 5: model.escape_whitespaces = field->value != 0; break;
      default: break;
    }
  }
}

}  // namespace

PieceModel read_piece_model(std::string_view bytes, std::string_view file) {
  PieceModel model;
  Message message(bytes, file);
  bool is_whole = false;
  while (const auto field = message.next()) {
    if (field->number == 1) {
      if (model.pieces.size() == most_tokens) refuse(file, " has over ", most_tokens, " tokens");
      model.pieces.push_back(read_piece(message.inner(*field)));
    } else if (field->number == 2) {
      read_trainer_spec(message.inner(*field), model);
    } else if (field->number == 3) {
      read_normalizer_spec(message.inner(*field), model);
      is_whole = true;  // it is written last
    }
  }
  if (!is_whole) message.damaged();
  // An id of -1 stands for none.
  std::erase_if(model.special, [&](const auto& entry) { return entry.second >= model.pieces.size(); });
  return model;
}

}  // namespace weightport::sdk::detail::tokenizing
