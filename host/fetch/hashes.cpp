#include "hashes.hpp"

#include <openssl/evp.h>

#include <array>
#include <boost/algorithm/hex.hpp>
#include <fstream>
#include <memory>
#include <sstream>
#include <stdexcept>

namespace weightport::fetch {
namespace {

std::string digest_of(const EVP_MD* kind, const std::string& start, std::istream& bytes,
                      const std::function<void()>& on_progress) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  bool is_sound = context && EVP_DigestInit_ex(context.get(), kind, nullptr) == 1 &&
                  EVP_DigestUpdate(context.get(), start.data(), start.size()) == 1;
  std::string piece(std::size_t{256} << 10, '\0');
  while (is_sound && bytes.read(piece.data(), static_cast<std::streamsize>(piece.size())).gcount() > 0) {
    is_sound = EVP_DigestUpdate(context.get(), piece.data(), bytes.gcount()) == 1;
    on_progress();
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  if (!is_sound || !bytes.eof() || EVP_DigestFinal_ex(context.get(), digest.data(), &size) != 1) {
    throw std::runtime_error("cannot compute a hash");
  }
  std::string text;
  boost::algorithm::hex_lower(digest.begin(), digest.begin() + size, std::back_inserter(text));
  return text;
}

}  // namespace

std::string sha256_of(const std::string& text) {
  std::istringstream bytes(text);
  return digest_of(EVP_sha256(), "", bytes, [] {});
}

std::string hash_of_file(const std::filesystem::path& path, std::size_t digits,
                         const std::function<void()>& on_progress) {
  std::ifstream bytes(path, std::ios::binary);
  if (digits == 64) return digest_of(EVP_sha256(), "", bytes, on_progress);
  return digest_of(EVP_sha1(), "blob " + std::to_string(std::filesystem::file_size(path)) + '\0', bytes,
                   on_progress);
}

}  // namespace weightport::fetch
