#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "compiler/editor/inference.h"

namespace tkw::lsp {

/// A file that the editor has open.
struct Document {
  std::string uri;
  std::string path;
  int64_t version = 0;
  std::shared_ptr<const editor::Analysis> analysis;
  std::shared_ptr<const editor::Inferences> inferences;  ///< Of that analysis; none until they are ready.
};

/// Checks the open files at each edit, and compiles them on another thread once typing pauses. One thread calls it.
class Documents {
 public:
  /// `publish` is called, by either thread but one at a time, whenever a document's marks change.
  using Publish = std::function<void(const Document&, const std::vector<editor::Mark>&)>;
  Documents(std::vector<std::string> import_dirs, std::string target, Publish publish);
  Documents(const Documents&) = delete;
  Documents& operator=(const Documents&) = delete;
  /// Waits for the kernel that is being compiled.
  ~Documents();

  void add_root(std::string folder) { workspace_.roots.push_back(std::move(folder)); }
  const editor::Workspace& workspace() const { return workspace_; }

  void set(const std::string& uri, const std::string& path, int64_t version, std::string text);
  void close(const std::string& uri);
  /// Checks them all again, since the files that they import may have changed on the disk.
  void refresh();

  /// Throws an `Error` if it is not open.
  Document get(const std::string& uri) const;
  /// Empty if that file is not open. `publish` may call it.
  std::string uri_of(const std::string& identity) const;

 private:
  using Clock = std::chrono::steady_clock;

  void check(Document& document);
  void check_importers(const std::string& identity);
  void publish(const Document& document, std::vector<editor::Mark> marks) const;
  void infer_in_pauses();
  bool is_current(const Document& document) const;

  editor::Workspace workspace_;
  std::string target_;
  Publish publish_;

  mutable std::recursive_mutex mutex_;  ///< Guards what follows.
  std::map<std::string, Document> open_;
  Clock::time_point quiet_at_;
  bool is_ending_ = false;
  std::condition_variable_any changed_;
  std::thread worker_;
};

}  // namespace tkw::lsp
