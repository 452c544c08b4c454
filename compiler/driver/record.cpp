// A record is JSON with one entry on each line, so that a change to one is a change to one line.

#include "compiler/driver/record.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "compiler/cost/shape.h"
#include "compiler/driver/file_lock.h"
#include "compiler/support/spelling.h"
#include "runtime/launch/binding.h"
#include "runtime/module/files.h"

namespace tkw {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;
constexpr const char* kVersionKey = "tkw tuning";

std::string encode(const Tuned& entry) {
  const auto rounded = [](double microseconds) { return std::round(microseconds * 100) / 100; };
  Json json = {{"kernel", entry.subject.kernel},
               {"extents", entry.extents},
               {"settings", entry.settings},
               {"microseconds", rounded(entry.microseconds)},
               {"untuned", rounded(entry.untuned_microseconds)},
               {"gpu", entry.gpu},
               {"target", entry.subject.target},
               {"tensors", entry.subject.tensors},
               {"defines", entry.subject.defines}};
  if (!entry.checked_code.empty()) json["checked"] = entry.checked_code;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

const Json& field(const Json& object, const char* name, bool (Json::*has_type)() const noexcept, const char* type) {
  if (!object.is_object() || !object.contains(name)) throw Error(fmt::format("\"{}\" is missing", name));
  if (!(object[name].*has_type)()) throw Error(fmt::format("\"{}\" is not {}", name, type));
  return object[name];
}

std::string text_of(const Json& object, const char* name) { return field(object, name, &Json::is_string, "a string"); }

int64_t integer_of(const Json& object, const char* name) {
  const Json& number = field(object, name, &Json::is_number_integer, "an integer");
  if (number.is_number_unsigned() && number.get<uint64_t>() > INT64_MAX)
    throw Error(fmt::format("\"{}\" is too large", name));
  return number;
}

/// A field that is not known would be lost when the record is next written.
void check_fields(const Json& object, std::initializer_list<std::string_view> known) {
  if (!object.is_object()) throw Error("it is not an object");
  for (const auto& item : object.items()) {
    if (std::ranges::count(known, item.key()) > 0) continue;
    const std::string hint = suggest(item.key(), known);
    throw Error(fmt::format("\"{}\" is not a field{}{}", item.key(), hint.empty() ? "" : ": ", hint));
  }
}

template <typename Value>
std::map<std::string, Value> map_of(const Json& entry, const char* name, Value (*value_of)(const Json&, const char*)) {
  const Json& object = field(entry, name, &Json::is_object, "an object");
  std::map<std::string, Value> map;
  for (const auto& item : object.items()) map[item.key()] = value_of(object, item.key().c_str());
  return map;
}

Tuned decode(const Json& json) {
  check_fields(json, {"kernel", "extents", "settings", "microseconds", "untuned", "gpu", "target", "tensors", "defines",
                      "checked"});
  Tuned entry{.subject = {.kernel = text_of(json, "kernel"),
                          .defines = map_of(json, "defines", text_of),
                          .tensors = map_of(json, "tensors", text_of),
                          .target = text_of(json, "target")},
              .gpu = text_of(json, "gpu"),
              .extents = map_of(json, "extents", integer_of),
              .settings = map_of(json, "settings", integer_of),
              .microseconds = field(json, "microseconds", &Json::is_number, "a number"),
              .untuned_microseconds = field(json, "untuned", &Json::is_number, "a number")};
  if (json.contains("checked")) entry.checked_code = text_of(json, "checked");
  for (const auto& [name, extent] : entry.extents) {
    if (extent < 0 || extent >= kExtentLimit) throw Error(fmt::format("the extent of {} is {}", name, extent));
  }
  return entry;
}

/// A record's JSON, and the line on which each of its entries starts.
struct Document {
  Json json;
  std::vector<int> entry_lines;
};

Document parse_document(const std::string& text) {
  using Event = Json::parse_event_t;
  constexpr int kEntryDepth = 2;
  std::istringstream stream(text);
  // The parser tells no positions, but it takes its input a character at a time.
  int line = 1;
  std::streamoff counted = 0;
  const auto current_line = [&] {
    const std::streamoff last_read = stream.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in) - std::streamoff(1);
    for (; counted < last_read; ++counted) line += text[counted] == '\n' ? 1 : 0;
    return line;
  };
  Document document;
  std::vector<std::set<std::string>> keys;  // Of each object that is open.
  const auto watch = [&](int depth, Event event, const Json& parsed) {
    const bool starts_value = event == Event::object_start || event == Event::array_start || event == Event::value;
    if (depth == kEntryDepth && starts_value) document.entry_lines.push_back(current_line());
    if (event == Event::object_start) keys.emplace_back();
    if (event == Event::object_end) keys.pop_back();
    if (event == Event::key && !keys.back().insert(parsed.get<std::string>()).second)
      throw Error(fmt::format("on line {}, {} is given twice", current_line(), parsed.dump()));
    return true;
  };
  try {
    document.json = Json::parse(stream, watch);
  } catch (const Json::exception& fault) {
    // The library's message opens with its own code, and for a syntax error with the position too.
    std::string_view cause = fault.what();
    const size_t syntax = cause.find("syntax error");
    cause.remove_prefix(syntax != std::string_view::npos ? syntax : cause.find("] ") + 2);
    throw Error(fmt::format("on line {}, it is not JSON: {}", current_line(), cause));
  }
  return document;
}

}  // namespace

std::string to_string(const Settings& settings) {
  std::vector<std::string> words;
  for (const auto& [name, value] : settings) words.push_back(fmt::format("{}={}", name, value));
  return fmt::format("{}", fmt::join(words, " "));
}

bool Tuned::covers(const std::map<std::string, int64_t>& shape) const {
  return std::ranges::equal(extents, shape, [](const auto& ours, const auto& theirs) {
    return ours.first == theirs.first &&
           cost::class_of(ours.second, kClassBits) == cost::class_of(theirs.second, kClassBits);
  });
}

void Record::add(Tuned entry) {
  const auto same = std::ranges::find_if(entries, [&](const Tuned& each) {
    return each.subject == entry.subject && each.gpu == entry.gpu && each.covers(entry.extents);
  });
  (same != entries.end() ? *same : entries.emplace_back()) = std::move(entry);
}

const Tuned* Record::find(const Tunable& subject, const std::map<std::string, int64_t>& shape,
                          std::string_view gpu) const {
  const Tuned* found = nullptr;
  for (const Tuned& entry : entries) {
    if (entry.subject != subject || !entry.covers(shape)) continue;
    if (entry.gpu == gpu) return &entry;
    if (found == nullptr && entry.gpu != Tuned::kSimulator) found = &entry;
  }
  return found;
}

Record parse_record(const std::string& text, const std::string& path) {
  const auto [json, entry_lines] = parse_document(text);
  if (const int64_t version = integer_of(json, kVersionKey); version != kVersion) {
    throw Error(fmt::format("it has version {}, and this TKW reads version {}", version, kVersion));
  }
  check_fields(json, {kVersionKey, "entries"});
  const auto file = std::make_shared<const RecordFile>(RecordFile{path, text});
  Record record;
  for (const Json& entry : field(json, "entries", &Json::is_array, "an array")) {
    const int line = entry_lines.at(record.entries.size());
    try {
      record.entries.push_back(decode(entry));
    } catch (const Error& fault) {
      throw Error(fmt::format("in the entry on line {}, {}", line, fault.what()));
    }
    record.entries.back().file = file;
    record.entries.back().line = line;
  }
  return record;
}

Record read_record(const fs::path& path) {
  const std::string text = read_file(path);
  try {
    return parse_record(text, path);
  } catch (const Error& fault) {
    throw Error(fmt::format("cannot use '{}' as a tuning record: {}", path.string(), fault.what()));
  }
}

Record read_record_if_any(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && !fs::is_empty(path, ignored) ? read_record(path) : Record();
}

void add_to_record(const fs::path& path, const Tuned& entry) {
  const FileLock lock(path);
  Record record = read_record_if_any(path);
  record.add(entry);
  std::vector<std::string> lines;
  lines.reserve(record.entries.size());
  for (const Tuned& each : record.entries) lines.push_back(encode(each));
  write_file(path, fmt::format("{{\"{}\":{},\"entries\":[\n{}\n]}}\n", kVersionKey, kVersion, fmt::join(lines, ",\n")));
}

}  // namespace tkw
