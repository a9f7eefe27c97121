#include "sha256.hpp"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>
#include <boost/algorithm/hex.hpp>
#include <memory>
#include <sstream>
#include <stdexcept>

namespace weightport::fetch {

std::string sha256_of(std::istream& bytes, const std::function<void()>& on_progress) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  bool is_sound = context && EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr) == 1;
  std::string piece(std::size_t{256} << 10, '\0');
  while (is_sound && bytes.read(piece.data(), static_cast<std::streamsize>(piece.size())).gcount() > 0) {
    is_sound = EVP_DigestUpdate(context.get(), piece.data(), bytes.gcount()) == 1;
    on_progress();
  }
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  if (!is_sound || !bytes.eof() || EVP_DigestFinal_ex(context.get(), digest.data(), nullptr) != 1) {
    throw std::runtime_error("cannot compute a SHA-256");
  }
  std::string text;
  boost::algorithm::hex_lower(digest, std::back_inserter(text));
  return text;
}

std::string sha256_of(const std::string& text) {
  std::istringstream bytes(text);
  return sha256_of(bytes, [] {});
}

}  // namespace weightport::fetch
