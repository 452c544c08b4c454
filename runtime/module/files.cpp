#include "runtime/module/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <random>
#include <system_error>
#include <tuple>

#include "runtime/module/error.h"

namespace tkw {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(std::string_view action, const fs::path& path, int code) {
  throw Error(fmt::format("cannot {} '{}': {}", action, path.string(), std::generic_category().message(code)));
}

/// Gives the error's number, or 0.
int write_all(const fs::path& path, int flags, mode_t permissions, std::string_view contents) {
  // No signal interrupts a write to a disk, so it goes in pieces.
  constexpr size_t kPieceBytes = size_t{1} << 20;
  if (DeferredSignals::pending()) return EINTR;
  const int file = ::open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, permissions);
  if (file < 0) return errno;
  int code = 0;
  while (code == 0 && !contents.empty()) {
    const ssize_t count = ::write(file, contents.data(), std::min(contents.size(), kPieceBytes));
    if (count >= 0) contents.remove_prefix(count);
    if (count < 0 && errno != EINTR) code = errno;
    if (DeferredSignals::pending()) code = EINTR;
  }
  return ::close(file) != 0 && code == 0 ? errno : code;
}

}  // namespace

Descriptor::~Descriptor() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::string read_file(const fs::path& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) fail("read", path, errno);
  return read_file(file.get(), path);
}

std::string read_file(int descriptor, const fs::path& path) {
  std::string contents;
  std::array<char, 1 << 14> chunk{};
  while (const ssize_t count = ::read(descriptor, chunk.data(), chunk.size())) {
    if (count > 0) contents.append(chunk.data(), count);
    if (count < 0 && errno != EINTR) fail("read", path, errno);
  }
  return contents;
}

PendingFile::PendingFile(fs::path path, std::string_view contents, Mode mode) : path_(std::move(path)) {
  std::error_code ignored;
  const fs::file_status status =
      mode == Mode::Usual ? fs::status(path_, ignored) : fs::file_status(fs::file_type::not_found);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    if (const int code = write_all(path_, 0, 0, contents)) fail("write", path_, code);
    return;
  }
  if (fs::exists(status)) {
    if (::access(path_.c_str(), W_OK) != 0) fail("write", path_, errno);
    if (fs::path behind_links = fs::canonical(path_, ignored); !behind_links.empty()) path_ = std::move(behind_links);
  }
  std::random_device random;
  const fs::path staged = path_.parent_path() / fmt::format(".tkw-{:08x}{:08x}.tmp", random(), random());
  if (const int code = write_all(staged, O_CREAT | O_EXCL, mode == Mode::Usual ? 0666 : 0600, contents)) {
    fs::remove(staged, ignored);
    fail("write", path_, code);
  }
  // Only root can give a file away, but its owner can give it another of their groups.
  if (struct stat old{};
      fs::exists(status) && ::stat(path_.c_str(), &old) == 0 && ::chown(staged.c_str(), old.st_uid, old.st_gid) != 0)
    std::ignore = ::chown(staged.c_str(), static_cast<uid_t>(-1), old.st_gid);
  if (fs::exists(status)) fs::permissions(staged, status.permissions(), ignored);
  staged_ = staged;
}

PendingFile::~PendingFile() {
  if (!staged_.empty()) ::unlink(staged_.c_str());
}

void PendingFile::commit() {
  if (!staged_.empty() && ::rename(staged_.c_str(), path_.c_str()) != 0) fail("write", path_, errno);
  staged_.clear();
}

void write_file(const fs::path& path, std::string_view contents) { PendingFile(path, contents).commit(); }

}  // namespace tkw
