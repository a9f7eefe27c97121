#include "tokenizer/merges.hpp"

#include <algorithm>
#include <optional>
#include <tuple>

#include "config/values.hpp"
#include "tokenizer/texts.hpp"

namespace weightport::sdk::detail::tokenizing {
namespace {

constexpr size_t no_token = most_tokens;

size_t id_or_none(const TokenIds& ids, std::string_view text) { return ids.find(text).value_or(no_token); }

struct Merge {
  std::pair<size_t, size_t> parts;
  size_t rank;
  size_t whole;
};

std::optional<Merge> merge_at(const Json& merges, size_t rank, const TokenIds& ids) {
  const std::string_view text = text_or_empty(merges[rank]);
  // As in llama.cpp, the left token has at least one byte.
  const size_t space = text.find(' ', 1);
  if (space == std::string_view::npos) return std::nullopt;
  const std::string_view left = text.substr(0, space);
  const std::string_view right = text.substr(space + 1);
  const Merge merge{
      {id_or_none(ids, left), id_or_none(ids, right)}, rank, id_or_none(ids, sentence(left, right))};
  if (std::max({merge.parts.first, merge.parts.second, merge.whole}) == no_token) return std::nullopt;
  return merge;
}

// `merges` are sorted by their parts.
bool merges_into_one(std::string_view text, const std::vector<Merge>& merges, const TokenIds& ids) {
  const Merge none{{}, std::numeric_limits<size_t>::max(), no_token};
  const auto merge_of = [&](size_t left, size_t right) {
    const auto found = std::ranges::lower_bound(merges, std::pair(left, right), {}, &Merge::parts);
    return found != merges.end() && found->parts == std::pair(left, right) ? &*found : &none;
  };
  std::vector<size_t> symbols;
  for (size_t start = 0, end = 1; start < text.size(); ++end) {
    if (end < text.size() && !starts_character(text[end])) continue;
    symbols.push_back(id_or_none(ids, text.substr(start, end - start)));
    start = end;
  }
  // joins[i] joins the symbols i and i + 1.
  std::vector<const Merge*> joins;
  joins.reserve(symbols.size());
  for (size_t i = 1; i < symbols.size(); ++i) joins.push_back(merge_of(symbols[i - 1], symbols[i]));
  while (!joins.empty()) {
    const auto best = std::ranges::min_element(joins, {}, &Merge::rank);
    if (*best == &none) return false;
    const auto place = best - joins.begin();
    const auto i = static_cast<size_t>(place);
    symbols[i] = (*best)->whole;
    symbols.erase(symbols.begin() + place + 1);
    joins.erase(best);
    if (i > 0) joins[i - 1] = merge_of(symbols[i - 1], symbols[i]);
    if (i < joins.size()) joins[i] = merge_of(symbols[i], symbols[i + 1]);
  }
  return true;
}

struct Cut {
  float score;
  size_t left_size;
  size_t id;
};

std::vector<Cut> all_cuts(const std::vector<Token>& tokens) {
  constexpr size_t most_bytes = 100'000'000;
  const TokenIds ids = ids_of(tokens);
  const auto is_piece = [&](std::string_view text) {
    const size_t id = id_or_none(ids, text);
    return id != no_token && tokens[id].type == TokenType::normal;
  };
  std::vector<Cut> cuts;
  size_t bytes = 0;
  for (size_t id = 0; id < tokens.size(); ++id) {
    const std::string_view text = tokens[id].text;
    if (tokens[id].type != TokenType::normal || text.find(' ') != std::string_view::npos) continue;
    for (size_t at = 1; at < text.size(); ++at) {
      if (!starts_character(text[at]) || !is_piece(text.substr(0, at)) || !is_piece(text.substr(at)))
        continue;
      bytes += text.size();
      if (bytes > most_bytes || cuts.size() == most_merges)
        refuse("the tokenizer would have over ", most_merges, " merges, or over ", most_bytes,
               " bytes of them");
      cuts.push_back({tokens[id].score, at, id});
    }
  }
  return cuts;
}

}  // namespace

void check_merges(const std::vector<Token>& tokens, const Json& merges) {
  const TokenIds ids = ids_of(tokens);
  for (size_t rank = 0; rank < merges.size(); ++rank) {
    if (!merge_at(merges, rank, ids))
      refuse("the merge ", abridged(merges[rank]),
             " does not join two of the tokenizer's tokens into a third");
  }
}

void score_by_merges(std::vector<Token>& tokens, const Json& merges) {
  constexpr float never_made = -1e9F;
  const TokenIds ids = ids_of(tokens);
  for (Token& token : tokens) token.score = never_made;
  for (size_t rank = 0; rank < merges.size(); ++rank) {
    if (const auto merge = merge_at(merges, rank, ids))
      tokens[merge->whole].score = std::max(tokens[merge->whole].score, -static_cast<float>(rank));
  }
}

Json merges_from_scores(const std::vector<Token>& tokens) {
  std::vector<Cut> cuts = all_cuts(tokens);
  // Some converters give all pieces one score, and then the order of the ids is the best that is known.
  if (std::ranges::any_of(cuts, [&](const Cut& cut) { return cut.score != cuts.front().score; })) {
    // Among equal scores SentencePiece merges from the left, so that the left part grows first.
    std::ranges::stable_sort(cuts, [](const Cut& a, const Cut& b) {
      return std::tie(a.score, a.left_size) > std::tie(b.score, b.left_size);
    });
  }
  Json merges = Json::array();
  for (const Cut& cut : cuts) merges.push_back(std::string(tokens[cut.id].text).insert(cut.left_size, " "));
  return merges;
}

std::vector<std::string> unreachable_tokens(const Tokenizer& tokenizer, const TokenIds& ids) {
  std::vector<Merge> merges;
  merges.reserve(tokenizer.merges.size());
  for (size_t rank = 0; rank < tokenizer.merges.size(); ++rank) {
    if (const auto merge = merge_at(tokenizer.merges, rank, ids)) merges.push_back(*merge);
  }
  std::ranges::sort(merges, {}, &Merge::parts);
  std::vector<std::string> found;
  for (const Token& token : tokenizer.tokens) {
    if (token.type == TokenType::normal && !merges_into_one(token.text, merges, ids))
      found.push_back(token.text);
  }
  return found;
}

}  // namespace weightport::sdk::detail::tokenizing
