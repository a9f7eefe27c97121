#include "formats/bytes/compression.hpp"

#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <vector>

#include "base/error.hpp"

namespace weightport {
namespace {

// A frame says how much of its output a decoder must keep. Only zstd's --ultra and --long ask for more.
constexpr int largest_zstd_window_log = 25;

// Feeds a library's decoder, and holds it to the size that was stated.
class PackedStream : public Decompressor {
 public:
  PackedStream(StoragePtr packed, std::string subject)
      : packed_(std::move(packed)), subject_(std::move(subject)) {}

  std::size_t fill(std::span<std::byte> out) final {
    const std::size_t wanted = out.size();
    while (!out.empty()) {
      if (waiting_.empty()) refill();
      if (is_between_streams_ && !begin_next(waiting_)) {
        if (waiting_.empty() && position_ < packed_->size()) continue;
        break;
      }
      const std::size_t before = waiting_.size() + out.size();
      is_between_streams_ = step(waiting_, out);
      if (!is_between_streams_ && waiting_.size() + out.size() == before) fail_stream("is truncated");
    }
    return wanted - out.size();
  }

  void decode(std::span<std::byte> out) final {
    if (fill(out) < out.size()) fail_stream("unpacks to less than its stated size");
  }

  void finish() final {
    if (std::byte extra{}; fill({&extra, 1}) > 0) fail_stream("unpacks to more than its stated size");
  }

 protected:
  using Bytes = std::span<std::byte>;

  // Removes what it has used from the front of both. True at the end of a stream.
  virtual bool step(Bytes& in, Bytes& out) = 0;
  // Whether another stream begins in these bytes. It may pass over some.
  virtual bool begin_next(Bytes& in) = 0;

  const std::string& subject() const { return subject_; }

  [[noreturn]] void fail_stream(std::string_view fault) const {
    fail(Failure::damaged, "{} {}: the file is damaged. Download or copy it again", subject_, fault);
  }

 private:
  // Reads start small, since opening an archive takes a few bytes of every array.
  void refill() {
    const std::size_t usual = std::clamp<std::size_t>(4 * buffer_.size(), 4096, std::size_t{1} << 16);
    buffer_.resize(std::min<std::uint64_t>(usual, packed_->size() - position_));
    packed_->read_at(position_, buffer_);
    position_ += buffer_.size();
    waiting_ = buffer_;
  }

  StoragePtr packed_;
  std::string subject_;
  std::uint64_t position_ = 0;
  std::vector<std::byte> buffer_;
  Bytes waiting_;
  bool is_between_streams_ = false;
};

class ZlibStream final : public PackedStream {
 public:
  ZlibStream(StoragePtr packed, std::string subject, bool is_gzip)
      : PackedStream(std::move(packed), std::move(subject)), is_gzip_(is_gzip) {
    if (inflateInit2(&stream_, is_gzip ? 16 + MAX_WBITS : -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  ZlibStream(const ZlibStream&) = delete;
  ZlibStream& operator=(const ZlibStream&) = delete;
  ~ZlibStream() override { inflateEnd(&stream_); }

 private:
  // Pieces are far below zlib's limit of 32 bits.
  bool step(Bytes& in, Bytes& out) override {
    stream_.next_in = reinterpret_cast<Bytef*>(in.data());
    stream_.avail_in = static_cast<uInt>(in.size());
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = static_cast<uInt>(out.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      const std::string_view reason = stream_.msg == nullptr ? "" : stream_.msg;
      fail_stream(reason.ends_with(" check") ? "has the wrong checksum" : "cannot be inflated");
    }
    in = in.last(stream_.avail_in);
    out = out.last(stream_.avail_out);
    return status == Z_STREAM_END;
  }

  // tar pads its compressed output with zeros when it writes to a pipe.
  bool begin_next(Bytes& in) override {
    if (!is_gzip_) return false;
    while (!in.empty() && in.front() == std::byte{0}) in = in.subspan(1);
    return !in.empty() && inflateReset(&stream_) == Z_OK;
  }

  bool is_gzip_;
  z_stream stream_{};
};

class ZstdStream final : public PackedStream {
 public:
  ZstdStream(StoragePtr packed, std::string subject) : PackedStream(std::move(packed), std::move(subject)) {
    if (!context_) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, largest_zstd_window_log);
  }

  std::size_t memory() const override { return ZSTD_sizeof_DCtx(context_.get()); }

 private:
  bool step(Bytes& in, Bytes& out) override {
    ZSTD_inBuffer from{in.data(), in.size(), 0};
    ZSTD_outBuffer to{out.data(), out.size(), 0};
    const std::size_t result = ZSTD_decompressStream(context_.get(), &to, &from);
    switch (ZSTD_getErrorCode(result)) {
      case ZSTD_error_no_error: break;
      case ZSTD_error_memory_allocation: throw std::bad_alloc();
      case ZSTD_error_checksum_wrong: fail_stream("has the wrong checksum");
      case ZSTD_error_frameParameter_windowTooLarge:
        fail(Failure::limit, "{} passes the limit of {} MiB for zstd's window. Unpack it first", subject(),
             1 << (largest_zstd_window_log - 20));
      default: fail_stream("cannot be decompressed");
    }
    in = in.subspan(from.pos);
    out = out.subspan(to.pos);
    return result == 0;
  }

  bool begin_next(Bytes& in) override { return !in.empty(); }

  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), &ZSTD_freeDCtx};
};

}  // namespace

std::unique_ptr<Decompressor> start_decompressing(Compression method, StoragePtr packed,
                                                  std::string subject) {
  if (method == Compression::zstd) return std::make_unique<ZstdStream>(std::move(packed), std::move(subject));
  return std::make_unique<ZlibStream>(std::move(packed), std::move(subject), method == Compression::gzip);
}

}  // namespace weightport
