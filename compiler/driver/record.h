#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tkw {

/// Values of `tune` symbols, and options under `solve::kKeyPrefix`, as -D would give them.
using Settings = std::map<std::string, int64_t>;

/// As in "BM=128 schedule.waves=8".
std::string to_string(const Settings& settings);

/// The code that a tuning is of. It leaves out the source's text, so that a record survives edits to it.
struct Tunable {
  std::string kernel;
  std::map<std::string, std::string> defines;  ///< Those of constants.
  std::map<std::string, std::string> tensors;  ///< Each one's type, and how it lies unless dense and aligned.
  std::string target;

  bool operator==(const Tunable&) const = default;
};

/// The file that entries were read from, for messages that point into it.
struct RecordFile {
  std::string path;
  std::string text;
};

/// The fastest settings on one GPU at one shape. They stand for every shape whose extents are of the same classes.
struct Tuned {
  /// Extents are of one class if they round up to the same number of this many significant bits.
  static constexpr int kClassBits = 3;
  /// In place of a GPU's name.
  static constexpr std::string_view kSimulator = "simulator";

  Tunable subject;
  std::string gpu;
  std::map<std::string, int64_t> extents;
  Settings settings;
  double microseconds = 0;
  double untuned_microseconds = 0;
  /// For a target that is `on_request`: the fingerprint of the code, if its results were those of the GPU's usual
  /// target.
  std::string checked_code;
  std::shared_ptr<const RecordFile> file;  ///< Null unless it was read from one,
  int line = 0;                            ///< where it starts on this line.

  bool covers(const std::map<std::string, int64_t>& shape) const;
};

/// A tuning record: a text file of `Tuned` entries.
struct Record {
  std::vector<Tuned> entries;

  /// Replaces the entry for the same code, GPU and class of shapes, if there is one.
  void add(Tuned entry);
  /// The entry for that GPU, or else one for another with the same target. No GPU takes the simulator's.
  const Tuned* find(const Tunable& subject, const std::map<std::string, int64_t>& shape, std::string_view gpu) const;
};

/// Throws an `Error` that names the fault and its line.
Record parse_record(const std::string& text, const std::string& path = {});
/// Throws an `Error` that names the file if it is missing, malformed or too new.
Record read_record(const std::filesystem::path& path);
/// The same, but a file that is missing or empty has no entries.
Record read_record_if_any(const std::filesystem::path& path);

/// Adds to the record at `path`, which need not exist. The file is replaced whole, and processes take turns.
void add_to_record(const std::filesystem::path& path, const Tuned& entry);

}  // namespace tkw
