#include "runtime/program/write_log.h"

#include <algorithm>

#include "runtime/launch/overlap.h"
#include "runtime/program/views.h"

namespace tkw::program {
namespace {

/// Each write is compared with all before it, so past this many the answer is `Unsure`.
constexpr size_t kMostWrites = 512;

bool surely_holds(const TensorView& outer, const TensorView& inner) {
  if (outer == inner) return true;
  const ByteRange a = byte_range(outer).value();
  const ByteRange b = byte_range(inner).value();
  return outer.address + a.begin <= inner.address + b.begin && inner.address + b.end <= outer.address + a.end &&
         is_gapless(outer);
}

}  // namespace

WriteLog::WriteLog(const TensorView& tensor) : missing_(size_of(tensor)) {}

void WriteLog::add(const TensorView& view, bool complete) {
  if (missing_ <= 0 || view.empty() || writes_.size() == kMostWrites) return;
  int64_t fresh = complete ? size_of(view) : 0;
  for (const Write& write : writes_) {
    if (write.view == view && (write.complete || !complete)) return;
    if (fresh > 0 && write.complete && overlap(write.view, view) != Overlap::No) fresh -= size_of(write.view);
  }
  missing_ -= std::max<int64_t>(fresh, 0);
  writes_.push_back({view, complete});
}

WriteLog::Answer WriteLog::ask(const TensorView& view, bool all) const {
  if (missing_ <= 0 || view.empty()) return Answer::Written;
  if (writes_.size() == kMostWrites) return Answer::Unsure;
  // Repeats do not count, and a view whose positions share addresses otherwise is known only to have some element.
  TensorView distinct = view;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.strides[axis] == 0) distinct.extents[axis] = 1;
  }
  int64_t wanted = all && self_overlap(distinct) == Overlap::No ? size_of(distinct) : 1;
  for (const Write& write : writes_) {
    if (overlap(write.view, view) == Overlap::No) continue;
    if (write.complete && surely_holds(write.view, view)) return Answer::Written;
    wanted -= std::min(wanted, size_of(write.view));
  }
  return wanted > 0 ? Answer::Unwritten : Answer::Unsure;
}

}  // namespace tkw::program
