#include "tools/tkwc/lsp/documents.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>

#include "runtime/module/error.h"

namespace tkw::lsp {
namespace {

using editor::Analysis;
using editor::identity_of;
using editor::Inferences;
using editor::Mark;

constexpr std::chrono::milliseconds kPause(250);

Mark mark_of_bug(const std::exception& error) {
  return {.severity = Severity::Warning,
          .kind = "internal-error",
          .message = fmt::format("{}\nthis is a bug in tkwc, not in your program", error.what())};
}

}  // namespace

Documents::Documents(std::vector<std::string> import_dirs, std::string target, Publish publish)
    : workspace_{.import_dirs = std::move(import_dirs)},
      target_(std::move(target)),
      publish_(std::move(publish)),
      worker_(&Documents::infer_in_pauses, this) {}

Documents::~Documents() {
  {
    const std::scoped_lock lock(mutex_);
    is_ending_ = true;
  }
  changed_.notify_one();
  worker_.join();
}

void Documents::set(const std::string& uri, const std::string& path, int64_t version, std::string text) {
  const std::scoped_lock lock(mutex_);
  workspace_.buffers[identity_of(path)] = std::move(text);
  Document& document = open_.try_emplace(uri, Document{uri, path}).first->second;
  document.version = version;
  check(document);
  check_importers(identity_of(path));
}

void Documents::close(const std::string& uri) {
  const std::scoped_lock lock(mutex_);
  const auto closed = open_.extract(uri);
  if (!closed) return;
  const std::string identity = identity_of(closed.mapped().path);
  if (uri_of(identity).empty()) workspace_.buffers.erase(identity);
  publish_(closed.mapped(), {});
  check_importers(identity);
}

void Documents::refresh() {
  const std::scoped_lock lock(mutex_);
  for (auto& [uri, document] : open_) check(document);
}

Document Documents::get(const std::string& uri) const {
  const std::scoped_lock lock(mutex_);
  const auto found = open_.find(uri);
  if (found == open_.end()) throw Error(fmt::format("'{}' is not open", uri));
  if (!found->second.analysis) throw Error(fmt::format("'{}' could not be checked", uri));
  return found->second;
}

std::string Documents::uri_of(const std::string& identity) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [uri, document] : open_) {
    if (document.analysis && document.analysis->path(0) == identity) return uri;
  }
  return {};
}

void Documents::check(Document& document) {
  const std::shared_ptr<const Analysis> earlier = std::exchange(document.analysis, nullptr);
  document.inferences = nullptr;
  try {
    document.analysis = std::make_shared<const Analysis>(workspace_, document.path, earlier.get());
    publish(document, {});
  } catch (const std::exception& error) {
    publish_(document, {mark_of_bug(error)});
  }
  quiet_at_ = Clock::now() + kPause;
  changed_.notify_one();
}

/// One with errors may have failed to find that file.
void Documents::check_importers(const std::string& identity) {
  for (auto& [uri, document] : open_) {
    const Analysis* analysis = document.analysis.get();
    if (analysis == nullptr || analysis->path(0) == identity) continue;
    if (analysis->reads(identity) || analysis->diagnostics().has_errors()) check(document);
  }
}

void Documents::publish(const Document& document, std::vector<Mark> marks) const {
  std::ranges::move(document.analysis->marks(), std::back_inserter(marks));
  publish_(document, marks);
}

bool Documents::is_current(const Document& document) const {
  const std::scoped_lock lock(mutex_);
  const auto found = open_.find(document.uri);
  return !is_ending_ && found != open_.end() && found->second.analysis == document.analysis;
}

void Documents::infer_in_pauses() {
  // On Linux this is the priority of the thread alone, and of those that it starts.
  constexpr int kNiceness = 10;
  setpriority(PRIO_PROCESS, 0, kNiceness);
  std::unique_lock lock(mutex_);
  while (!is_ending_) {
    const auto next = std::ranges::find_if(
        open_, [](const auto& entry) { return entry.second.analysis && !entry.second.inferences; });
    if (next == open_.end()) {
      changed_.wait(lock);
      continue;
    }
    if (const Clock::time_point quiet_at = quiet_at_; Clock::now() < quiet_at) {
      changed_.wait_until(lock, quiet_at);
      continue;
    }
    const Document document = next->second;
    lock.unlock();
    auto found = std::make_shared<Inferences>();
    try {
      *found = infer(*document.analysis, target_, [&] { return !is_current(document); });
    } catch (const std::exception& error) {
      found->marks.push_back(mark_of_bug(error));
    }
    lock.lock();
    if (!is_current(document)) continue;
    open_.at(document.uri).inferences = found;
    if (!found->marks.empty()) publish(document, found->marks);
  }
}

}  // namespace tkw::lsp
