#include "folding.hpp"

#include <algorithm>
#include <cstring>
#include <map>

namespace weightport::cli {
namespace {

// Stands for a number in a pattern. Rows are escaped, so none holds it.
constexpr char hole = '\1';
// These bound the work on hostile names.
constexpr std::size_t most_leading_numbers = 8;
constexpr std::size_t deepest_tree = 16;

struct Row {
  std::size_t place = 0;
  std::vector<int> numbers;
};

// Rows [first, last] of a group, which count up by one.
struct Run {
  Row first;
  std::vector<int> last;
};

// Takes the numbers out of a row. Those of a range that is already folded stay in the pattern.
std::string take_numbers(std::string_view row, std::vector<int>& numbers) {
  std::string pattern;
  bool in_range = false;
  while (!row.empty()) {
    const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
    const auto is_special = [&](char c) { return is_digit(c) || c == '{' || c == '}'; };
    const std::size_t digits = std::ranges::find_if_not(row, is_digit) - row.begin();
    const std::size_t letters = std::ranges::find_if(row, is_special) - row.begin();
    const std::string_view piece = row.substr(0, std::max<std::size_t>({digits, letters, 1}));
    if (piece == "{" || piece == "}") in_range = piece == "{";
    const bool is_plain_number = digits == 1 || (digits > 1 && digits < 10 && piece.front() != '0');
    if (is_plain_number && !in_range) {
      numbers.push_back(std::stoi(std::string(piece)));
      pattern += hole;
    } else {
      pattern += piece;
    }
    row.remove_prefix(piece.size());
  }
  return pattern;
}

std::string text_of_run(std::string_view pattern, const Run& run) {
  std::string text;
  std::size_t next = 0;
  for (const char c : pattern) {
    if (c != hole) {
      text += c;
      continue;
    }
    const int first = run.first.numbers[next];
    const int last = run.last[next++];
    text += first == last ? std::to_string(first) : text_of("{{{}..{}}}", first, last);
  }
  return text;
}

bool continues(const Run& run, const Row& row, std::size_t leader) {
  if (row.numbers[leader] != run.last[leader] + 1) return false;
  const bool is_second = run.first.numbers == run.last;
  for (std::size_t i = 0; i < row.numbers.size(); ++i) {
    const int step = row.numbers[i] - run.last[i];
    const int step_so_far = run.last[i] == run.first.numbers[i] ? 0 : 1;
    if (is_second ? step != 0 && step != 1 : step != step_so_far) return false;
  }
  return true;
}

// The runs in which number `leader` counts up, and the other `name_numbers` of the first cell stand still.
std::vector<Run> find_runs(const std::vector<Row>& rows, std::size_t leader, std::size_t name_numbers) {
  std::map<std::vector<int>, std::vector<const Row*>> alike;
  for (const Row& row : rows) {
    std::vector<int> others = row.numbers;
    others.resize(name_numbers);
    others[leader] = 0;
    alike[others].push_back(&row);
  }
  std::vector<Run> runs;
  for (auto& [others, members] : alike) {
    std::ranges::stable_sort(members, {}, [&](const Row* row) { return row->numbers[leader]; });
    for (const Row* row : members) {
      if (row == members.front() || !continues(runs.back(), *row, leader)) runs.push_back({*row, {}});
      runs.back().last = row->numbers;
      runs.back().first.place = std::min(runs.back().first.place, row->place);
    }
  }
  return runs;
}

// Folds each group of like rows along the one number that saves most, if it leaves under 1/`gain` of them.
Lines fold_once(const Lines& rows, std::size_t gain) {
  std::map<std::string, std::vector<Row>> groups;
  for (std::size_t place = 0; place < rows.size(); ++place) {
    Row row{.place = place};
    const std::string pattern = take_numbers(rows[place], row.numbers);
    groups[pattern].push_back(std::move(row));
  }
  std::map<std::size_t, std::string> folded;
  for (const auto& [pattern, members] : groups) {
    const std::size_t name_numbers = std::ranges::count(pattern.substr(0, pattern.find('\t')), hole);
    std::vector<Run> best;
    for (const Row& row : members) best.push_back({row, row.numbers});
    for (std::size_t leader = 0; leader < std::min(name_numbers, most_leading_numbers); ++leader) {
      std::vector<Run> runs = find_runs(members, leader, name_numbers);
      if (runs.size() < best.size() && runs.size() * gain < members.size()) best = std::move(runs);
    }
    for (const Run& run : best) folded[run.first.place] = text_of_run(pattern, run);
  }
  Lines result;
  for (auto& [place, text] : folded) result.push_back(std::move(text));
  return result;
}

// The length of the branch name that starts the row, with its separator; 0 for a leaf.
std::size_t branch_length(std::string_view row) {
  bool in_range = false;
  for (std::size_t i = 0; i + 1 < row.size() && row[i + 1] != '\t' && row[i] != '\t'; ++i) {
    if (row[i] == '{' || row[i] == '}') in_range = row[i] == '{';
    if (!in_range && (row[i] == '.' || row[i] == '/')) return i + 1;
  }
  return 0;
}

// The length of the branches that two rows share from `start` on.
std::size_t shared_length(std::string_view a, std::string_view b, std::size_t start) {
  std::size_t stop = start;
  for (std::size_t next = 0; (next = branch_length(a.substr(stop))) > 0; stop += next) {
    if (branch_length(b.substr(stop)) != next || a.substr(stop, next) != b.substr(stop, next)) break;
  }
  return stop - start;
}

void add_branches(std::span<const std::string> rows, std::size_t start, std::size_t depth, Lines& tree) {
  const std::string indent(2 * depth, ' ');
  while (!rows.empty()) {
    std::size_t count = 1;
    std::size_t length = std::string::npos;
    for (; count < rows.size() && depth < deepest_tree; ++count) {
      const std::size_t shared = shared_length(rows.front(), rows[count], start);
      if (shared == 0) break;
      length = std::min(length, shared);
    }
    tree.push_back(indent + rows.front().substr(start, length));
    if (count > 1) add_branches(rows.first(count), start + length, depth + 1, tree);
    rows = rows.subspan(count);
  }
}

}  // namespace

Lines fold_rows(const Lines& rows) {
  // The second pass is for experts within layers. It leaves pairs such as fc1 and fc2 alone.
  return fold_once(fold_once(rows, 1), 2);
}

Lines in_natural_order(Lines rows) {
  std::ranges::stable_sort(
      rows, [](const std::string& a, const std::string& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return rows;
}

Lines as_tree(Lines rows) {
  Lines tree;
  add_branches(in_natural_order(std::move(rows)), 0, 0, tree);
  return tree;
}

}  // namespace weightport::cli
